#include "cuda/workspace.h"

#include <bit>

namespace pinion::cuda {

// The copying streams have the highest priority, so that their kernels do not queue behind the
// program's.
CUresult Workspace::create() {
  int priority = 0;
  CUresult result = api_.allocate(&witness_, 1);
  if (result != CUDA_SUCCESS) {  // The program has taken all of the device's memory.
    void* pinned = nullptr;
    result = api_.allocate_pinned(&pinned, 1, 0);
    witness_ = address_of(pinned);
    witness_is_on_host_ = true;
  }
  id_ = api_.buffer_id(witness_);
  if (result == CUDA_SUCCESS) result = api_.priority_range(nullptr, &priority);
  if (result == CUDA_SUCCESS)
    result = api_.create_stream(&order.stream.handle, CU_STREAM_DEFAULT, priority);
  for (Stream& each : streams_) {
    if (result == CUDA_SUCCESS)
      result = api_.create_stream(&each.handle, CU_STREAM_NON_BLOCKING, priority);
  }
  if (result != CUDA_SUCCESS) release();
  return result;
}

Result<Scratch> Workspace::scratch(Direction direction) {
  if (!scratch_) {
    CUdeviceptr start = 0;
    const auto failure = api_.check(api_.allocate(&start, streams_.size() * Scratch::kSize),
                                    "allocating scratch memory");
    scratch_ = failure ? Result<CUdeviceptr>(*failure) : start;
  }
  if (!*scratch_) return scratch_->failure();
  return Scratch{**scratch_ + static_cast<size_t>(direction) * Scratch::kSize};
}

bool Workspace::advance() {
  order.mark_if_possible();
  bool moved = order.stream.poll();
  for (Stream& each : streams_) {
    if (each.has_unmarked_work()) each.mark(each.handle);
    moved |= each.poll();
  }
  return moved;
}

// Blocks are kept, since a free waits for the whole device. Managed memory can be had even when the
// device is full.
uintptr_t Workspace::borrow(size_t size) {
  size = std::bit_ceil(size);
  if (auto spare = spare_blocks_.extract(size)) return spare.mapped();
  CUdeviceptr block = 0;
  if (api_.allocate(&block, size) != CUDA_SUCCESS &&
      call(api_.allocate_managed, &block, size, CU_MEM_ATTACH_GLOBAL) != CUDA_SUCCESS) {
    return 0;
  }
  block_sizes_[block] = size;
  return block;
}

void Workspace::give_back(uintptr_t block) {
  const auto known = block_sizes_.find(block);
  if (known != block_sizes_.end()) spare_blocks_.emplace(known->second, block);
}

void Workspace::fail_all_work() {
  order.stream.fail(CUDA_ERROR_CONTEXT_IS_DESTROYED);
  for (Stream& each : streams_) each.fail(CUDA_ERROR_CONTEXT_IS_DESTROYED);
}

void Workspace::release() {
  ipc.release();
  for (CUmodule module : modules) call(api_.unload_module, module);
  for (const auto& [block, size] : block_sizes_) api_.free(block);
  if (scratch_ && *scratch_) api_.free(**scratch_);
  order.stream.release();
  for (Stream& each : streams_) each.release();
  if (witness_ != 0)
    witness_is_on_host_ ? api_.free_pinned(pointer_to(witness_)) : api_.free(witness_);
}

}  // namespace pinion::cuda
