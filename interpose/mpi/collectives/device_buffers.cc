#include "interpose/mpi/collectives/device_buffers.h"

namespace pinion::mpi::PINION_ABI {
namespace {

// Up to this size one copy each way is quicker than one for each message. But its call has to wait
// for the program's kernels, which only a blocking one may.
constexpr size_t kMostToStage = 32 * kKiB;

// A kernel needs all operands on the device, and aligned.
bool can_reduce_there(const StagedCall& call, const Operation& reduction,
                      const cache::MemoryType& device) {
  const auto* reducer = reductions->find(reduction.type, reduction.operation);
  if (reducer == nullptr || reducer->vectorized == nullptr) return false;
  for (const auto& [argument, type] : call.memories()) {
    if (!type.device || argument->data.address % reducer->arithmetic.width != 0) return false;
  }
  return runtime->driver.known()->can_combine(device, reducer->arithmetic);
}

}  // namespace

bool may_carry(Comm comm, const Operation* reduction, bool blocks) {
  if (reduction && !(reductions && (reductions->find(reduction->type, reduction->operation) ||
                                    (blocks && reductions->is_users(reduction->operation))))) {
    return false;
  }
  const EngineGuard guard;
  const Communicator* communicator = runtime->communicators->find_carried(comm);
  return communicator && communicator->runs_collectives;
}

// With two buffers at one address, Pinion may try the call on the native MPI (quirks.h).
const cache::MemoryType* device_for(const StagedCall& call, const Operation* reduction,
                                    bool blocks) {
  const auto memories = call.memories();
  if (memories.size() > 1 &&
      memories[0].argument->data.address == memories[1].argument->data.address)
    return nullptr;
  const cache::MemoryType* device = nullptr;
  size_t bytes = 0;
  bool is_scattered = false;
  for (const auto& [argument, type] : memories) {
    if (!type.device) continue;
    if (device && device->context != type.context) return nullptr;
    device = &type;
    const Buffer whole = *argument->all_blocks();
    bytes = std::max(bytes, whole.size);
    is_scattered |= !whole.contiguous();
  }
  if (device == nullptr || (blocks && bytes <= kMostToStage)) return nullptr;
  if (is_scattered) runtime->driver.known()->prepare_for_scattered(*device);
  return reduction == nullptr || can_reduce_there(call, *reduction, *device) ? device : nullptr;
}

}  // namespace pinion::mpi::PINION_ABI
