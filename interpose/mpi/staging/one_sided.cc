// One-sided calls: their origin buffers, the calls that complete them, and windows on device
// memory.

#include "interpose/mpi/abi/implement.h"
#include "interpose/mpi/staging/epochs.h"
#include "interpose/mpi/staging/staged_call.h"

namespace pinion::mpi::PINION_ABI {
namespace {

struct Place {
  // False for MPI_PROC_NULL, for which the call touches no buffer.
  bool describe(CallBuffers& buffers, Win window) const {
    buffers.owner = CallBuffers::Target{window, rank};
    return rank != kProcNull;
  }

  int rank;
  Aint displacement;
};

struct TargetElements {
  bool describe(CallBuffers& buffers, Win window) const {
    buffers.use(count);
    return place.describe(buffers, window);
  }

  Place place;
  Count count;
  Datatype type;
};

template <Flow flow>
struct PutOrGet {
  Elements origin;
  TargetElements target;
  Win window;

  void describe(CallBuffers& buffers) const {
    if (target.describe(buffers, window)) buffers.add(flow, origin);
  }
};

struct Accumulation {
  Elements origin;
  TargetElements target;
  Op operation;
  Win window;

  void describe(CallBuffers& buffers) const {
    if (target.describe(buffers, window)) buffers.add(Flow::kRead, origin);
  }
};

struct GetAccumulate {
  Elements origin;
  Elements result;
  TargetElements target;
  Op operation;
  Win window;

  void describe(CallBuffers& buffers) const {
    if (!target.describe(buffers, window)) return;
    if (operation != native.no_op) buffers.add(Flow::kRead, origin);
    buffers.add(Flow::kUpdated, result);
  }
};

struct FetchAndOp {
  Data origin;
  Data result;
  Datatype type;
  Place target;
  Op operation;
  Win window;

  void describe(CallBuffers& buffers) const {
    if (!target.describe(buffers, window)) return;
    if (operation != native.no_op) buffers.add(Flow::kRead, origin, 1, type);
    buffers.add(Flow::kWritten, result, 1, type);
  }
};

struct CompareAndSwap {
  Data origin;
  Data compared;
  Data result;
  Datatype type;
  Place target;
  Win window;

  void describe(CallBuffers& buffers) const {
    if (!target.describe(buffers, window)) return;
    buffers.add(Flow::kRead, origin, 1, type);
    buffers.add(Flow::kRead, compared, 1, type);
    buffers.add(Flow::kWritten, result, 1, type);
  }
};

template <Call without_request, Call with_request, class Signature>
void set_accesses(CallTable& table) {
  set_forwarded<without_request, Signature, Completion::kEpoch>(table);
  set_forwarded<with_request, Signature, Completion::kRequestOrEpoch>(table);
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
bool is_out_of_natives_reach(const void* base, Aint size) {
  if (size <= 0 || !may_need_staging()) return false;
  const cache::MemoryType type = runtime->classify(address_of(base));
  return type.device && !type.managed && !native.takes_device_memory();
}

int window_error() {
  return error_for(
      {"the host MPI cannot make a window on device memory; use host, pinned or "
       "managed memory, or a CUDA-aware MPI"});
}

// Where all ranks are known to have Pinion, they refuse a window together. Elsewhere a rank that
// refuses still takes part in the call, with no memory, or the others would wait for ever.
template <class Unit>
int create_window(void* base, Aint size, Unit unit, Info hints, Comm comm, Win* window) {
  char refused = is_out_of_natives_reach(base, size) ? 1 : 0;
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
  if (is_out_of_natives_reach(base, size))
    return raise_error(Call::Win_attach, window, window_error());
  return native.run<Call::Win_attach>(window, base, size);
}

}  // namespace

void implement_one_sided(CallTable& table) {
  using enum Call;
  set_accesses<Put, Rput, PutOrGet<Flow::kRead>>(table);
  set_accesses<Get, Rget, PutOrGet<Flow::kUpdated>>(table);
  set_accesses<Accumulate, Raccumulate, Accumulation>(table);
  set_accesses<Get_accumulate, Rget_accumulate, GetAccumulate>(table);
  set_forwarded<Fetch_and_op, FetchAndOp, Completion::kEpoch>(table);
  set_forwarded<Compare_and_swap, CompareAndSwap, Completion::kEpoch>(table);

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
