// The MPI calls that Pinion exports, each as MPI_X and PMPI_X, and where each goes.
//
// Every argument of these calls is an integer or a pointer, so one stub that passes machine words
// on serves every ABI.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

// X(name, number of arguments). A large-count form directly follows its call.
// clang-format off
#define PINION_WITH_LARGE_FORM(X, name, arguments) X(name, arguments) X(name##_c, arguments)
#define PINION_MPI_CALLS(X)                             \
  X(Init, 2)                                            \
  X(Init_thread, 4)                                     \
  X(Finalize, 0)                                        \
  X(Alloc_mem, 3)                                       \
  X(Free_mem, 1)                                        \
  PINION_WITH_LARGE_FORM(X, Send, 6)                    \
  PINION_WITH_LARGE_FORM(X, Ssend, 6)                   \
  PINION_WITH_LARGE_FORM(X, Bsend, 6)                   \
  PINION_WITH_LARGE_FORM(X, Rsend, 6)                   \
  PINION_WITH_LARGE_FORM(X, Recv, 7)                    \
  PINION_WITH_LARGE_FORM(X, Isend, 7)                   \
  PINION_WITH_LARGE_FORM(X, Issend, 7)                  \
  PINION_WITH_LARGE_FORM(X, Ibsend, 7)                  \
  PINION_WITH_LARGE_FORM(X, Irsend, 7)                  \
  PINION_WITH_LARGE_FORM(X, Irecv, 7)                   \
  PINION_WITH_LARGE_FORM(X, Send_init, 7)               \
  PINION_WITH_LARGE_FORM(X, Ssend_init, 7)              \
  PINION_WITH_LARGE_FORM(X, Bsend_init, 7)              \
  PINION_WITH_LARGE_FORM(X, Rsend_init, 7)              \
  PINION_WITH_LARGE_FORM(X, Recv_init, 7)               \
  PINION_WITH_LARGE_FORM(X, Sendrecv, 12)               \
  PINION_WITH_LARGE_FORM(X, Isendrecv, 12)              \
  PINION_WITH_LARGE_FORM(X, Sendrecv_replace, 9)        \
  PINION_WITH_LARGE_FORM(X, Isendrecv_replace, 9)       \
  X(Probe, 4)                                           \
  X(Iprobe, 5)                                          \
  X(Mprobe, 5)                                          \
  X(Improbe, 6)                                         \
  PINION_WITH_LARGE_FORM(X, Mrecv, 5)                   \
  PINION_WITH_LARGE_FORM(X, Imrecv, 5)                  \
  X(Start, 1)                                           \
  X(Startall, 2)                                        \
  X(Cancel, 1)                                          \
  X(Request_free, 1)                                    \
  X(Wait, 2)                                            \
  X(Waitall, 3)                                         \
  X(Waitany, 4)                                         \
  X(Waitsome, 5)                                        \
  X(Test, 3)                                            \
  X(Testall, 4)                                         \
  X(Testany, 5)                                         \
  X(Testsome, 5)                                        \
  X(Request_get_status, 3)                              \
  X(Request_get_status_all, 4)                          \
  X(Request_get_status_any, 5)                          \
  X(Request_get_status_some, 5)                         \
  X(Comm_dup, 2)                                        \
  X(Comm_dup_with_info, 3)                              \
  X(Comm_idup, 3)                                       \
  X(Comm_idup_with_info, 4)                             \
  X(Comm_create, 3)                                     \
  X(Comm_create_group, 4)                               \
  X(Comm_split, 4)                                      \
  X(Comm_split_type, 5)                                 \
  X(Cart_create, 6)                                     \
  X(Cart_sub, 3)                                        \
  X(Graph_create, 6)                                    \
  X(Dist_graph_create, 9)                               \
  X(Dist_graph_create_adjacent, 10)                     \
  X(Comm_free, 1)                                       \
  X(Comm_disconnect, 1)
// clang-format on

namespace pinion::mpi {

using Word = uintptr_t;

#define PINION_ENUMERATOR(name, arguments) name,
enum class Call { PINION_MPI_CALLS(PINION_ENUMERATOR) };
#undef PINION_ENUMERATOR

struct CallInfo {
  const char* name;  // "PMPI_X"; without its first letter, "MPI_X".
  size_t arguments;
};

#define PINION_CALL_INFO(name, arguments) CallInfo{"PMPI_" #name, arguments},
inline constexpr std::array kCalls = {PINION_MPI_CALLS(PINION_CALL_INFO)};
#undef PINION_CALL_INFO

constexpr size_t index_of(Call call) { return static_cast<size_t>(call); }
constexpr Call large_form(Call call) { return static_cast<Call>(index_of(call) + 1); }

// A function for each call, or null.
using CallTable = std::array<void*, kCalls.size()>;

template <Call call, class... Arguments>
void set(CallTable& table, int (*function)(Arguments...)) {
  static_assert(sizeof...(Arguments) == kCalls[index_of(call)].arguments);
  table[index_of(call)] = reinterpret_cast<void*>(function);
}

// For a call and its large-count form.
template <Call call, class Function, class LargeFunction>
void set(CallTable& table, Function function, LargeFunction large_function) {
  set<call>(table, function);
  set<large_form(call)>(table, large_function);
}

}  // namespace pinion::mpi
