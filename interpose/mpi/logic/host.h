// Calls into the host MPI. None may be made with the engine's lock held: the host calls back.
#pragma once

#include <atomic>
#include <climits>

#include "interpose/mpi/calls.h"
#include "interpose/mpi/logic/abi.h"

namespace pinion::mpi::PINION_ABI {

template <class Object>
using CopyAttribute = int(Object, int key, void* extra, void* value, void* copy, int* flag);
template <class Object>
using DeleteAttribute = int(Object, int key, void* value, void* extra);

// The functions that Pinion uses and does not export: X(name, parameters).
// clang-format off
#define PINION_HOST_FUNCTIONS(X)                                                                  \
  X(Query_thread, (int*))                                                                         \
  X(Comm_get_parent, (Comm*))                                                                     \
  X(Comm_rank, (Comm, int*))                                                                      \
  X(Comm_size, (Comm, int*))                                                                      \
  X(Comm_group, (Comm, Group*))                                                                   \
  X(Group_free, (Group*))                                                                         \
  X(Comm_set_errhandler, (Comm, Errhandler))                                                      \
  X(Comm_call_errhandler, (Comm, int))                                                            \
  X(Comm_create_keyval, (CopyAttribute<Comm>*, DeleteAttribute<Comm>*, int*, void*))              \
  X(Comm_free_keyval, (int*))                                                                     \
  X(Comm_set_attr, (Comm, int, void*))                                                            \
  X(Comm_get_attr, (Comm, int, void*, int*))                                                      \
  X(Comm_test_inter, (Comm, int*))                                                                \
  X(Comm_remote_size, (Comm, int*))                                                               \
  X(Topo_test, (Comm, int*))                                                                      \
  X(Cartdim_get, (Comm, int*))                                                                    \
  X(Graph_neighbors_count, (Comm, int, int*))                                                     \
  X(Dist_graph_neighbors_count, (Comm, int*, int*, int*))                                         \
  X(Cart_shift, (Comm, int, int, int*, int*))                                                     \
  X(Dist_graph_neighbors, (Comm, int, int*, int*, int, int*, int*))                               \
  X(Pack_external_size, (const char*, int, Datatype, Aint*))                                      \
  X(Group_rank, (Group, int*))                                                                    \
  X(Group_size, (Group, int*))                                                                    \
  X(Group_from_session_pset, (Session, const char*, Group*))                                      \
  X(Comm_create_from_group, (Group, const char*, Info, Errhandler, Comm*))                        \
  X(Win_call_errhandler, (Win, int))                                                              \
  X(File_call_errhandler, (File, int))                                                            \
  X(Error_string, (int, char*, int*))                                                             \
  X(Add_error_code, (int, int*))                                                                  \
  X(Add_error_string, (int, const char*))                                                         \
  X(Ibarrier, (Comm, RequestHandle*))                                                             \
  X(Info_get, (Info, const char*, int, char*, int*))                                              \
  X(Type_create_keyval, (CopyAttribute<Datatype>*, DeleteAttribute<Datatype>*, int*, void*))      \
  X(Type_free_keyval, (int*))                                                                     \
  X(Type_set_attr, (Datatype, int, void*))                                                        \
  X(Type_free, (Datatype*))                                                                       \
  X(Type_size_x, (Datatype, long long*))                                                          \
  X(Type_get_extent_x, (Datatype, long long*, long long*))                                        \
  X(Type_get_true_extent_x, (Datatype, long long*, long long*))                                   \
  X(Type_get_envelope, (Datatype, int*, int*, int*, int*))                                        \
  X(Type_get_contents, (Datatype, int, int, int, int*, Aint*, Datatype*))                         \
  X(Type_get_envelope_c, (Datatype, long long*, long long*, long long*, long long*, int*))        \
  X(Type_get_contents_c, (Datatype, long long, long long, long long, long long, int*, Aint*,      \
                          long long*, Datatype*))
// clang-format on

// A hint for the progress thread. It may be false when the calls of several threads overlap.
inline constinit std::atomic<bool> inside_host{false};
inline constinit thread_local int host_call_depth = 0;

// A function that the host's version of MPI lacks is null.
struct Host : Handles {
  Host() = default;
  explicit Host(const HostLibrary& library);

  bool has(Call call) const { return calls[index_of(call)] != nullptr; }

  // One of the calls that Pinion exports. The arguments' types must be the parameters'.
  template <Call call, class... Arguments>
  int run(Arguments... arguments) const {
    static_assert(sizeof...(Arguments) == kCalls[index_of(call)].arguments);
    return enter(call, arguments...);
  }

  template <class... Arguments>
  int enter(Call call, Arguments... arguments) const {
    ++host_call_depth;
    inside_host.store(true, std::memory_order_relaxed);
    const int error = reinterpret_cast<int (*)(Arguments...)>(calls[index_of(call)])(arguments...);
    inside_host.store(--host_call_depth > 0, std::memory_order_relaxed);
    return error;
  }

  // Gives an error of Pinion's to the object's handler, and returns it.
  int raise(Comm comm, int error) const {
    Comm_call_errhandler(comm, error);
    return error;
  }

  int raise(Win window, int error) const {
    Win_call_errhandler(window, error);
    return error;
  }
  int raise(File file, int error) const {
    File_call_errhandler(file, error);
    return error;
  }

  bool takes_device_memory() const { return HostLibrary::find()->takes_cuda(); }

  unsigned largest_tag = 0;  // Known from MPI_Init on.
  bool finalized = false;
  CallTable calls{};
  int (*roll_call)(Comm, Group, int tag, Comm*) = nullptr;
  // NOLINTNEXTLINE(bugprone-macro-parentheses)
#define PINION_HOST_MEMBER(name, parameters) int(*name) parameters = nullptr;
  PINION_HOST_FUNCTIONS(PINION_HOST_MEMBER)
#undef PINION_HOST_MEMBER
};

inline constinit Host host;

// An attribute that stays with its object.
template <class Object>
int never_copy(Object, int, void*, void*, void*, int* flag) {
  *flag = 0;
  return kSuccess;
}

namespace detail {

template <class Argument>
auto narrowed(Argument argument) {
  if constexpr (std::is_same_v<Argument, LargeCount>) {
    return argument > INT_MAX || argument < 0 ? -1 : static_cast<int>(argument);
  } else {
    return argument;
  }
}

}  // namespace detail

// Passes a call on, in its large-count form if it has such arguments. A host without that form
// gets the plain one, with -1 for a count that does not fit, and so raises MPI_ERR_COUNT.
template <Call call, class... Arguments>
int forward(Arguments... arguments) {
  if constexpr ((std::is_same_v<Arguments, LargeCount> || ...)) {
    if (host.has(large_form(call))) return host.run<large_form(call)>(arguments...);
  }
  return host.run<call>(detail::narrowed(arguments)...);
}

}  // namespace pinion::mpi::PINION_ABI
