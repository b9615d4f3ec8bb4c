// One-sided calls: their origin buffers, the calls that complete them, and windows on device
// memory. The numbers are the places of arguments.

#include "interpose/mpi/setup/implement.h"
#include "interpose/mpi/staging/staged_call.h"

namespace pinion::mpi::PINION_ABI {
namespace {

// Whether the call has a target. Its rank is followed by a displacement and, in most, a count.
bool aim(Invocation& call, size_t rank_at, size_t window_at, bool counted = true) {
  if (counted) call.count(rank_at + 2);
  call.belongs_to(call.get<Win>(window_at), call.get<int>(rank_at));
  return call.get<int>(rank_at) != kProcNull;
}

template <Flow flow, size_t window_at>
void one_buffer(Invocation& call) {
  if (aim(call, 3, window_at)) call.buffer(flow, 0);
}

void get_accumulate(Invocation& call) {
  if (!aim(call, 6, 11)) return;
  if (call.get<Op>(10) != native.no_op) call.buffer(Flow::kIn, 0);
  call.buffer(Flow::kInOut, 3);
}

void fetch_and_op(Invocation& call) {
  if (!aim(call, 3, 6, false)) return;
  if (call.get<Op>(5) != native.no_op) call.buffer(Flow::kIn, 0, 1, call.get<Datatype>(2));
  call.buffer(Flow::kOut, 1, 1, call.get<Datatype>(2));
}

void compare_and_swap(Invocation& call) {
  if (!aim(call, 4, 6, false)) return;
  call.buffer(Flow::kIn, 0, 1, call.get<Datatype>(3));
  call.buffer(Flow::kIn, 1, 1, call.get<Datatype>(3));
  call.buffer(Flow::kOut, 2, 1, call.get<Datatype>(3));
}

template <Call plain, Call with_request, Shape* shape>
void set_accesses(CallTable& table) {
  set_shape<plain, shape, Completion::kEpoch>(table);
  set_shape<with_request, shape, Completion::kRequestOrEpoch>(table);
}

template <Call call>
int complete_all(Win window) {
  return end_epoch(call, window, std::nullopt, [&] { return native.run<call>(window); });
}

template <Call call>
int complete_target(int rank, Win window) {
  return end_epoch(call, window, rank, [&] { return native.run<call>(rank, window); });
}

int fence(int assertions, Win window) {
  return end_epoch(Call::Win_fence, window, std::nullopt,
                   [&] { return native.run<Call::Win_fence>(assertions, window); });
}

// Managed memory is within any native MPI's reach.
bool is_beyond_the_native(const void* base, Aint size) {
  if (size <= 0 || !may_need_staging()) return false;
  const cache::MemoryType type = runtime->classify(address_of(base));
  return type.device && !type.managed && !native.takes_device_memory();
}

int window_error() {
  return error_for(
      {"the host MPI cannot make a window on device memory; use host, pinned or "
       "managed memory, or a CUDA-aware MPI"});
}

// All ranks refuse together where they are known to have Pinion. Elsewhere one that refuses takes
// part with no memory, or the others would wait for ever.
template <class Unit>
int create_window(void* base, Aint size, Unit unit, Info hints, Comm comm, Win* window) {
  char refused = is_beyond_the_native(base, size) ? 1 : 0;
  if (runtime && runtime->knows(comm)) {
    int ranks = 0;
    native.Comm_size(comm, &ranks);
    std::vector<char> all(ranks);
    const int error =
        native.run<Call::Allgather>(&refused, 1, native.byte, all.data(), 1, native.byte, comm);
    if (error != kSuccess) return error;
    refused = *std::max_element(all.begin(), all.end());
  } else if (refused != 0) {
    forward<Call::Win_create>(nullptr, Aint{0}, unit, hints, comm, window);
  }
  if (refused != 0) return raise_error(form_for<Unit>(Call::Win_create), comm, window_error());
  return forward<Call::Win_create>(base, size, unit, hints, comm, window);
}

int attach_to_window(Win window, void* base, Aint size) {
  if (is_beyond_the_native(base, size))
    return raise_error(Call::Win_attach, window, window_error());
  return native.run<Call::Win_attach>(window, base, size);
}

}  // namespace

void implement_one_sided(CallTable& table) {
  using enum Call;
  set_accesses<Put, Rput, one_buffer<Flow::kIn, 7>>(table);
  set_accesses<Get, Rget, one_buffer<Flow::kInOut, 7>>(table);
  set_accesses<Accumulate, Raccumulate, one_buffer<Flow::kIn, 8>>(table);
  set_accesses<Get_accumulate, Rget_accumulate, get_accumulate>(table);
  set_shape<Fetch_and_op, fetch_and_op, Completion::kEpoch>(table);
  set_shape<Compare_and_swap, compare_and_swap, Completion::kEpoch>(table);

  set<Win_fence>(table, fence);
  set<Win_complete>(table, complete_all<Win_complete>);
  set<Win_unlock_all>(table, complete_all<Win_unlock_all>);
  set<Win_flush_all>(table, complete_all<Win_flush_all>);
  set<Win_flush_local_all>(table, complete_all<Win_flush_local_all>);
  set<Win_unlock>(table, complete_target<Win_unlock>);
  set<Win_flush>(table, complete_target<Win_flush>);
  set<Win_flush_local>(table, complete_target<Win_flush_local>);

  set<Win_create>(table, create_window<int>, create_window<LargeCount>);
  set<Win_attach>(table, attach_to_window);
}

}  // namespace pinion::mpi::PINION_ABI
