// Calls into the native MPI. None may be made with the engine's lock held: the native MPI calls
// back. The exception is `is_revoked`, which only reads a flag.
#pragma once

#include <climits>
#include <tuple>

#include "base/engine_lock.h"
#include "interpose/mpi/abi/abi.h"
#include "interpose/mpi/abi/arguments.h"
#include "interpose/mpi/native/native_call.h"

namespace pinion::mpi::PINION_ABI {

template <class Object>
using CopyAttribute = int(Object, int key, void* extra, void* value, void* copy, int* flag);
template <class Object>
using DeleteAttribute = int(Object, int key, void* value, void* extra);

// The functions that Pinion uses and does not export: X(name, parameters).
// clang-format off
#define PINION_NATIVE_FUNCTIONS(X)                                                                  \
  X(Query_thread, (int*))                                                                         \
  X(Comm_get_parent, (Comm*))                                                                     \
  X(Comm_rank, (Comm, int*))                                                                      \
  X(Comm_size, (Comm, int*))                                                                      \
  X(Comm_group, (Comm, Group*))                                                                   \
  X(Group_translate_ranks, (Group, int, const int*, Group, int*))                                 \
  X(Group_free, (Group*))                                                                         \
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
  X(Graph_neighbors, (Comm, int, int, int*))                                                      \
  X(Op_commutative, (Op, int*))                                                                   \
  X(Dist_graph_neighbors_count, (Comm, int*, int*, int*))                                         \
  X(Cart_shift, (Comm, int, int, int*, int*))                                                     \
  X(Dist_graph_neighbors, (Comm, int, int*, int*, int, int*, int*))                               \
  X(Pack_external_size, (const char*, int, Datatype, Aint*))                                      \
  X(Group_rank, (Group, int*))                                                                    \
  X(Group_size, (Group, int*))                                                                    \
  X(Group_from_session_pset, (Session, const char*, Group*))                                      \
  X(Win_call_errhandler, (Win, int))                                                              \
  X(File_call_errhandler, (File, int))                                                            \
  X(Error_string, (int, char*, int*))                                                             \
  X(Add_error_code, (int, int*))                                                                  \
  X(Add_error_string, (int, const char*))                                                         \
  X(Error_class, (int, int*))                                                                     \
  X(Comm_get_errhandler, (Comm, Errhandler*))                                                     \
  X(Win_get_errhandler, (Win, Errhandler*))                                                       \
  X(File_get_errhandler, (File, Errhandler*))                                                     \
  X(Errhandler_free, (Errhandler*))                                                               \
  X(Comm_get_name, (Comm, char*, int*))                                                           \
  X(Status_set_elements_x, (Status*, Datatype, long long))                                        \
  X(Status_set_cancelled, (Status*, int))                                                         \
  X(Get_library_version, (char*, int*))                                                           \
  X(Info_get, (Info, const char*, int, char*, int*))                                              \
  X(Type_create_keyval, (CopyAttribute<Datatype>*, DeleteAttribute<Datatype>*, int*, void*))      \
  X(Type_free_keyval, (int*))                                                                     \
  X(Type_set_attr, (Datatype, int, void*))                                                        \
  X(Type_get_name, (Datatype, char*, int*))                                                       \
  X(Type_size_x, (Datatype, long long*))                                                          \
  X(Type_get_extent_x, (Datatype, long long*, long long*))                                        \
  X(Type_get_true_extent_x, (Datatype, long long*, long long*))                                   \
  X(Type_get_envelope, (Datatype, int*, int*, int*, int*))                                        \
  X(Type_get_contents, (Datatype, int, int, int, int*, Aint*, Datatype*))                         \
  X(Type_get_envelope_c, (Datatype, long long*, long long*, long long*, long long*, int*))        \
  X(Type_get_contents_c, (Datatype, long long, long long, long long, long long, int*, Aint*,      \
                          long long*, Datatype*))
// clang-format on

// No message has this tag on the private communicator.
constexpr int kUnusedTag = 2;

// A function that the native MPI lacks is null.
struct Native : Handles {
  Native() = default;
  explicit Native(const NativeLibrary& loaded);

  bool has(Call call) const { return calls[index_of(call)] != nullptr; }

  // One of the calls that Pinion exports, on the program's behalf. The arguments' types must be the
  // parameters'.
  template <Call call, class... Arguments>
  int run(Arguments... arguments) const PINION_WITHOUT_LOCK {
    static_assert(sizeof...(Arguments) == kCalls[index_of(call)].arguments);
    return enter(call, arguments...);
  }

  template <class... Arguments>
  [[gnu::always_inline]] int enter(Call call, Arguments... arguments) const PINION_WITHOUT_LOCK {
    engine_lock.assert_not_held();
    auto* function = reinterpret_cast<int (*)(Arguments...)>(calls[index_of(call)]);
    before_native_call(call);
    if (has_undecided_receives()) [[unlikely]]
      return enter_with_undecided_receives(call, function, arguments...);
    if (!showing_native_calls.load(std::memory_order_relaxed)) return function(arguments...);
    const ShownNativeCall shown(call);
    return function(arguments...);
  }

  template <class... Arguments>
  [[gnu::noinline]] static int enter_with_undecided_receives(Call call,
                                                             int (*function)(Arguments...),
                                                             Arguments... arguments) {
    const CallWithUndecidedReceives announced(call);
    if (!showing_native_calls.load(std::memory_order_relaxed)) return function(arguments...);
    const ShownNativeCall shown(call);
    return function(arguments...);
  }

  // As `run`, for a call that waits for no other rank, and that Pinion makes for its own purposes
  // or while it drives the engine.
  template <Call call, class... Arguments>
  int ask(Arguments... arguments) const PINION_WITHOUT_LOCK {
    static_assert(sizeof...(Arguments) == kCalls[index_of(call)].arguments);
    engine_lock.assert_not_held();
    return reinterpret_cast<int (*)(Arguments...)>(calls[index_of(call)])(arguments...);
  }

  // Runs the native MPI's progress engine once. Where there is no call for that, MPI_Iprobe does it
  // before it says that there is no such message.
  void advance(Comm private_comm) const PINION_WITHOUT_LOCK {
    engine_lock.assert_not_held();
    if (opal_progress) return opal_progress();
    int found = 0;
    if (stream_progress) {
      stream_progress(kNullStream);
    } else {
      ask<Call::Iprobe>(0, kUnusedTag, private_comm, &found, status_ignore());
    }
  }

  // A function beyond the standard, which only some native MPIs have, or null.
  template <class Function>
  Function* extension(const char* name) const {
    return kHasExtensions ? reinterpret_cast<Function*>(library->function(name)) : nullptr;
  }

  bool is_thread_multiple() const {
    int level = 0;
    Query_thread(&level);
    return level == kThreadMultiple;
  }

  // Ask only about a device buffer in hand: some know it only once CUDA has been started.
  bool takes_device_memory() const {
    static const bool answer = library->takes_cuda();
    return answer;
  }

  unsigned largest_tag = 0;  // Known from MPI_Init on.
  bool finalized = false;
  bool frees_requests = true;  // False while Pinion drops requests that MPI_Finalize has freed.
  const NativeLibrary* library = nullptr;
  CallTable calls{};
  int (*create_group_privately)(Comm, Group, int tag, Comm*) = nullptr;
  static constexpr int kNullStream = 0x3c000000;  // MPICH's MPIX_STREAM_NULL.
  int (*stream_progress)(int stream) = nullptr;
  void (*opal_progress)() = nullptr;
  int (*is_revoked)(Comm, int* flag) = nullptr;
  // NOLINTNEXTLINE(bugprone-macro-parentheses)
#define PINION_NATIVE_MEMBER(name, parameters) int(*name) parameters = nullptr;
  PINION_NATIVE_FUNCTIONS(PINION_NATIVE_MEMBER)
#undef PINION_NATIVE_MEMBER
};

inline constinit Native native;

// In MPI_COMM_WORLD, for messages to the user.
inline constinit int process_rank = 0;

// An attribute that stays with its object.
template <class Object>
int never_copy(Object, int, void*, void*, void*, int* flag) {
  *flag = 0;
  return kSuccess;
}

// The form of `call` that takes counts of that type.
template <class Integer>
constexpr Call form_for(Call call) {
  return std::is_same_v<Integer, LargeCount> ? large_form(call) : call;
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

// Passes a call on, in its large-count form if it has such arguments. A native MPI without that
// form gets the usual one, with -1 for a count that does not fit, and so raises MPI_ERR_COUNT.
template <Call call, class... Arguments>
int forward(Arguments... arguments) {
  if constexpr ((std::is_same_v<Arguments, LargeCount> || ...)) {
    if (native.has(large_form(call))) return native.run<large_form(call)>(arguments...);
  }
  return native.run<call>(detail::narrowed(arguments)...);
}

// Passes a call on just as it came.
template <Call call>
[[gnu::always_inline]] inline int forward_words(const Words& words) {
  return [&]<size_t... each>(std::index_sequence<each...>) __attribute__((always_inline)) {
    return native.run<call>(words[each]...);
  }
  (std::make_index_sequence<kCalls[index_of(call)].arguments>());
}

// A function ignores the words beyond its parameters.
inline int forward_words(Call call, const Words& words) {
  return std::apply([call](auto... each) { return native.enter(call, each...); }, words);
}

}  // namespace pinion::mpi::PINION_ABI
