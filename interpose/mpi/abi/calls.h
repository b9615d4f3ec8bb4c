// The MPI calls that Pinion exports, each as MPI_X and PMPI_X, and where each goes.
//
// Every argument of these calls is an integer or a pointer, so one stub that passes machine words
// on serves every ABI.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

// X(name, number of arguments), and MPIX for an extension. A large-count form directly follows its
// call, and the forms of a collective are in the order of `Form`.
// clang-format off
#define PINION_WITH_LARGE_FORM(X, name, arguments) X(name, arguments) X(name##_c, arguments)
#define PINION_COLLECTIVE(X, MPIX, name, nonblocking, blocking, with_request, with_hints) \
  PINION_WITH_LARGE_FORM(X, name, blocking)                                               \
  PINION_WITH_LARGE_FORM(X, nonblocking, with_request)                                    \
  PINION_WITH_LARGE_FORM(X, name##_init, with_hints)                                      \
  MPIX(name##_init, with_hints)
#define PINION_FILE_ACCESSES(X, verb)                        \
  PINION_WITH_LARGE_FORM(X, File_##verb, 5)                  \
  PINION_WITH_LARGE_FORM(X, File_##verb##_all, 5)            \
  PINION_WITH_LARGE_FORM(X, File_##verb##_shared, 5)         \
  PINION_WITH_LARGE_FORM(X, File_##verb##_ordered, 5)        \
  PINION_WITH_LARGE_FORM(X, File_##verb##_at, 6)             \
  PINION_WITH_LARGE_FORM(X, File_##verb##_at_all, 6)         \
  PINION_WITH_LARGE_FORM(X, File_i##verb, 5)                 \
  PINION_WITH_LARGE_FORM(X, File_i##verb##_all, 5)           \
  PINION_WITH_LARGE_FORM(X, File_i##verb##_shared, 5)        \
  PINION_WITH_LARGE_FORM(X, File_i##verb##_at, 6)            \
  PINION_WITH_LARGE_FORM(X, File_i##verb##_at_all, 6)        \
  PINION_WITH_LARGE_FORM(X, File_##verb##_all_begin, 4)      \
  PINION_WITH_LARGE_FORM(X, File_##verb##_ordered_begin, 4)  \
  PINION_WITH_LARGE_FORM(X, File_##verb##_at_all_begin, 5)   \
  X(File_##verb##_all_end, 3)                                \
  X(File_##verb##_ordered_end, 3)                            \
  X(File_##verb##_at_all_end, 3)

// The calls that Pinion carries, or must know of.
#define PINION_OWN_CALLS(X, MPIX)                   \
  X(Init, 2)                                        \
  X(Init_thread, 4)                                 \
  X(Finalize, 0)                                    \
  X(Alloc_mem, 3)                                   \
  X(Free_mem, 1)                                    \
  PINION_WITH_LARGE_FORM(X, Send, 6)                \
  PINION_WITH_LARGE_FORM(X, Ssend, 6)               \
  PINION_WITH_LARGE_FORM(X, Bsend, 6)               \
  PINION_WITH_LARGE_FORM(X, Rsend, 6)               \
  PINION_WITH_LARGE_FORM(X, Recv, 7)                \
  PINION_WITH_LARGE_FORM(X, Isend, 7)               \
  PINION_WITH_LARGE_FORM(X, Issend, 7)              \
  PINION_WITH_LARGE_FORM(X, Ibsend, 7)              \
  PINION_WITH_LARGE_FORM(X, Irsend, 7)              \
  PINION_WITH_LARGE_FORM(X, Irecv, 7)               \
  PINION_WITH_LARGE_FORM(X, Send_init, 7)           \
  PINION_WITH_LARGE_FORM(X, Ssend_init, 7)          \
  PINION_WITH_LARGE_FORM(X, Bsend_init, 7)          \
  PINION_WITH_LARGE_FORM(X, Rsend_init, 7)          \
  PINION_WITH_LARGE_FORM(X, Recv_init, 7)           \
  PINION_WITH_LARGE_FORM(X, Sendrecv, 12)           \
  PINION_WITH_LARGE_FORM(X, Isendrecv, 12)          \
  PINION_WITH_LARGE_FORM(X, Sendrecv_replace, 9)    \
  PINION_WITH_LARGE_FORM(X, Isendrecv_replace, 9)   \
  X(Probe, 4)                                       \
  X(Iprobe, 5)                                      \
  X(Mprobe, 5)                                      \
  X(Improbe, 6)                                     \
  PINION_WITH_LARGE_FORM(X, Mrecv, 5)               \
  PINION_WITH_LARGE_FORM(X, Imrecv, 5)              \
  X(Start, 1)                                       \
  X(Startall, 2)                                    \
  X(Cancel, 1)                                      \
  X(Request_free, 1)                                \
  X(Wait, 2)                                        \
  X(Waitall, 3)                                     \
  X(Waitany, 4)                                     \
  X(Waitsome, 5)                                    \
  X(Test, 3)                                        \
  X(Testall, 4)                                     \
  X(Testany, 5)                                     \
  X(Testsome, 5)                                    \
  X(Request_get_status, 3)                          \
  X(Request_get_status_all, 4)                      \
  X(Request_get_status_any, 5)                      \
  X(Request_get_status_some, 5)                     \
  MPIX(Request_is_complete, 1)                      \
  X(Comm_dup, 2)                                    \
  X(Comm_dup_with_info, 3)                          \
  X(Comm_idup, 3)                                   \
  X(Comm_idup_with_info, 4)                         \
  X(Comm_create, 3)                                 \
  X(Comm_create_group, 4)                           \
  X(Comm_split, 4)                                  \
  X(Comm_split_type, 5)                             \
  X(Cart_create, 6)                                 \
  X(Cart_sub, 3)                                    \
  X(Graph_create, 6)                                \
  X(Dist_graph_create, 9)                           \
  X(Dist_graph_create_adjacent, 10)                 \
  X(Comm_set_errhandler, 2)                         \
  X(Comm_free, 1)                                   \
  X(Comm_disconnect, 1)                             \
  X(Session_init, 3)                                \
  X(Session_finalize, 1)                            \
  PINION_WITH_LARGE_FORM(X, Buffer_attach, 2)       \
  PINION_WITH_LARGE_FORM(X, Buffer_detach, 2)       \
  X(Buffer_flush, 0)                                \
  X(Buffer_iflush, 1)                               \
  PINION_WITH_LARGE_FORM(X, Comm_attach_buffer, 3)  \
  PINION_WITH_LARGE_FORM(X, Comm_detach_buffer, 3)  \
  X(Comm_flush_buffer, 1)                           \
  X(Comm_iflush_buffer, 2)

// The calls on datatypes that Pinion watches under Open MPI: see setup/type_constructors.cc.
#define PINION_TYPE_CALLS(X)        \
  X(Type_free, 1)                   \
  X(Type_create_struct, 5)          \
  X(Type_create_resized, 4)         \
  X(Type_dup, 2)                    \
  X(Type_contiguous, 3)             \
  X(Type_vector, 5)                 \
  X(Type_create_hvector, 5)         \
  X(Type_indexed, 5)                \
  X(Type_create_hindexed, 5)        \
  X(Type_create_indexed_block, 5)   \
  X(Type_create_hindexed_block, 5)  \
  X(Type_create_subarray, 7)        \
  X(Type_create_darray, 10)

// The calls that the native MPI performs, once Pinion has staged any device buffers.
#define PINION_STAGED_CALLS(X, MPIX)                                                \
  X(Psend_init, 9)                                                                  \
  X(Precv_init, 9)                                                                  \
  X(Pready, 2)                                                                      \
  X(Pready_range, 3)                                                                \
  X(Pready_list, 3)                                                                 \
  X(Parrived, 3)                                                                    \
  X(Intercomm_create, 6)                                                            \
  X(Intercomm_create_from_groups, 8)                                                \
  X(Intercomm_merge, 3)                                                             \
  X(Comm_create_from_group, 5)                                                      \
  X(Comm_set_info, 2)                                                               \
  X(Comm_accept, 5)                                                                 \
  X(Comm_connect, 5)                                                                \
  X(Comm_join, 2)                                                                   \
  X(Comm_spawn, 8)                                                                  \
  X(Comm_spawn_multiple, 9)                                                         \
  PINION_WITH_LARGE_FORM(X, Win_allocate, 6)                                        \
  PINION_WITH_LARGE_FORM(X, Win_allocate_shared, 6)                                 \
  X(Win_create_dynamic, 3)                                                          \
  X(Win_free, 1)                                                                    \
  X(Win_lock, 4)                                                                    \
  X(Win_start, 3)                                                                   \
  X(Win_wait, 1)                                                                    \
  X(Win_set_info, 2)                                                                \
  X(Win_lock_all, 2)                                                                \
  X(Win_post, 3)                                                                    \
  X(Win_test, 2)                                                                    \
  X(Win_sync, 1)                                                                    \
  X(File_open, 5)                                                                   \
  X(File_close, 1)                                                                  \
  X(File_sync, 1)                                                                   \
  X(File_set_size, 2)                                                               \
  X(File_set_view, 6)                                                               \
  X(File_preallocate, 2)                                                            \
  X(File_set_info, 2)                                                               \
  X(File_set_atomicity, 2)                                                          \
  X(File_seek_shared, 3)                                                            \
  X(Ibarrier, 2)                                                                    \
  X(Barrier_init, 3)                                                                \
  MPIX(Barrier_init, 3)                                                             \
  X(Barrier, 1)                                                                     \
  PINION_COLLECTIVE(X, MPIX, Bcast, Ibcast, 5, 6, 7)                                \
  PINION_COLLECTIVE(X, MPIX, Gather, Igather, 8, 9, 10)                             \
  PINION_COLLECTIVE(X, MPIX, Gatherv, Igatherv, 9, 10, 11)                          \
  PINION_COLLECTIVE(X, MPIX, Scatter, Iscatter, 8, 9, 10)                           \
  PINION_COLLECTIVE(X, MPIX, Scatterv, Iscatterv, 9, 10, 11)                        \
  PINION_COLLECTIVE(X, MPIX, Allgather, Iallgather, 7, 8, 9)                        \
  PINION_COLLECTIVE(X, MPIX, Allgatherv, Iallgatherv, 8, 9, 10)                     \
  PINION_COLLECTIVE(X, MPIX, Alltoall, Ialltoall, 7, 8, 9)                          \
  PINION_COLLECTIVE(X, MPIX, Alltoallv, Ialltoallv, 9, 10, 11)                      \
  PINION_COLLECTIVE(X, MPIX, Alltoallw, Ialltoallw, 9, 10, 11)                      \
  PINION_COLLECTIVE(X, MPIX, Reduce, Ireduce, 7, 8, 9)                              \
  PINION_COLLECTIVE(X, MPIX, Allreduce, Iallreduce, 6, 7, 8)                        \
  PINION_COLLECTIVE(X, MPIX, Reduce_scatter, Ireduce_scatter, 6, 7, 8)              \
  PINION_COLLECTIVE(X, MPIX, Reduce_scatter_block, Ireduce_scatter_block, 6, 7, 8)  \
  PINION_COLLECTIVE(X, MPIX, Scan, Iscan, 6, 7, 8)                                  \
  PINION_COLLECTIVE(X, MPIX, Exscan, Iexscan, 6, 7, 8)                              \
  PINION_COLLECTIVE(X, MPIX, Neighbor_allgather, Ineighbor_allgather, 7, 8, 9)      \
  PINION_COLLECTIVE(X, MPIX, Neighbor_allgatherv, Ineighbor_allgatherv, 8, 9, 10)   \
  PINION_COLLECTIVE(X, MPIX, Neighbor_alltoall, Ineighbor_alltoall, 7, 8, 9)        \
  PINION_COLLECTIVE(X, MPIX, Neighbor_alltoallv, Ineighbor_alltoallv, 9, 10, 11)    \
  PINION_COLLECTIVE(X, MPIX, Neighbor_alltoallw, Ineighbor_alltoallw, 9, 10, 11)    \
  PINION_WITH_LARGE_FORM(X, Reduce_local, 5)                                        \
  PINION_WITH_LARGE_FORM(X, Pack, 7)                                                \
  PINION_WITH_LARGE_FORM(X, Unpack, 7)                                              \
  PINION_WITH_LARGE_FORM(X, Pack_external, 7)                                       \
  PINION_WITH_LARGE_FORM(X, Unpack_external, 7)                                     \
  PINION_WITH_LARGE_FORM(X, Put, 8)                                                 \
  PINION_WITH_LARGE_FORM(X, Rput, 9)                                                \
  PINION_WITH_LARGE_FORM(X, Get, 8)                                                 \
  PINION_WITH_LARGE_FORM(X, Rget, 9)                                                \
  PINION_WITH_LARGE_FORM(X, Accumulate, 9)                                          \
  PINION_WITH_LARGE_FORM(X, Raccumulate, 10)                                        \
  PINION_WITH_LARGE_FORM(X, Get_accumulate, 12)                                     \
  PINION_WITH_LARGE_FORM(X, Rget_accumulate, 13)                                    \
  X(Fetch_and_op, 7)                                                                \
  X(Compare_and_swap, 7)                                                            \
  PINION_WITH_LARGE_FORM(X, Win_create, 6)                                          \
  X(Win_attach, 3)                                                                  \
  X(Win_fence, 2)                                                                   \
  X(Win_complete, 1)                                                                \
  X(Win_unlock, 2)                                                                  \
  X(Win_unlock_all, 1)                                                              \
  X(Win_flush, 2)                                                                   \
  X(Win_flush_all, 1)                                                               \
  X(Win_flush_local, 2)                                                             \
  X(Win_flush_local_all, 1)                                                         \
  PINION_FILE_ACCESSES(X, read)                                                     \
  PINION_FILE_ACCESSES(X, write)

#define PINION_MPI_CALLS(X, MPIX) \
  PINION_OWN_CALLS(X, MPIX) PINION_TYPE_CALLS(X) PINION_STAGED_CALLS(X, MPIX)
// clang-format on

namespace pinion::mpi {

using Word = uintptr_t;
template <size_t>
using WordAt = Word;

constexpr size_t kMostArguments = 13;

// An int or a handle is in the low bits of its word.
template <class T>
T word_as(Word word) {
  if constexpr (std::is_pointer_v<T>) {
    return reinterpret_cast<T>(word);
  } else {
    return static_cast<T>(word);
  }
}

#define PINION_ENUMERATOR(name, arguments) name,
#define PINION_EXTENSION_ENUMERATOR(name, arguments) X_##name,
enum class Call { PINION_MPI_CALLS(PINION_ENUMERATOR, PINION_EXTENSION_ENUMERATOR) };
#undef PINION_ENUMERATOR
#undef PINION_EXTENSION_ENUMERATOR

struct CallInfo {
  const char* name;  // "PMPI_X"; without its first letter, "MPI_X".
  size_t arguments;
};

#define PINION_CALL_INFO(name, arguments) {"PMPI_" #name, arguments},
#define PINION_EXTENSION_INFO(name, arguments) {"PMPIX_" #name, arguments},
inline constexpr auto kCalls =
    std::to_array<CallInfo>({PINION_MPI_CALLS(PINION_CALL_INFO, PINION_EXTENSION_INFO)});
#undef PINION_CALL_INFO
#undef PINION_EXTENSION_INFO

constexpr size_t index_of(Call call) { return static_cast<size_t>(call); }
constexpr const char* name_of(Call call) { return kCalls[index_of(call)].name + 1; }
constexpr Call large_form(Call call) { return static_cast<Call>(index_of(call) + 1); }
constexpr Call int_form(Call large) { return static_cast<Call>(index_of(large) - 1); }

constexpr bool is_large_form(Call call) {
  return std::string_view(kCalls[index_of(call)].name).ends_with("_c");
}
constexpr bool has_large_form(Call call) {
  return index_of(call) + 1 < kCalls.size() && is_large_form(large_form(call));
}

// The extension is Open MPI 4's name for the persistent form.
enum class Form { kNonblocking = 2, kPersistent = 4, kExtension = 6 };

constexpr Call collective_form(Call blocking, Form form) {
  return static_cast<Call>(index_of(blocking) + static_cast<size_t>(form));
}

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
