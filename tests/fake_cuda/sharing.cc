// Device memory as others see it: another process by IPC, an adapter by dma-buf or peer memory.

#include <cuda.h>

#include <map>
#include <vector>

#include "tests/fake_cuda/call.h"
#include "tests/fake_cuda/contexts.h"
#include "tests/fake_cuda/control.h"
#include "tests/fake_cuda/memory.h"
#include "tests/fake_cuda/streams.h"

namespace fake_cuda {
namespace {

static_assert(sizeof(BlockName) <= sizeof(CUipcMemHandle));

struct Import {
  BlockName name;
  unsigned long long id;
  int opens;
};

auto& imports = *new std::map<CUdeviceptr, Import>;

void forget_imports_of_destroyed_contexts() {
  std::erase_if(imports, [](const auto& entry) {
    const Allocation* allocation = find_allocation(entry.first);
    return allocation == nullptr || allocation->id != entry.second.id;
  });
}

// The blocks under a range, if an adapter may reach them all. It sees whole pages, so the range may
// end in the last page of an allocation.
std::vector<Block*> blocks_for_rdma(Range range) {
  const Allocation* first = find_allocation(range.start);
  if (first == nullptr || !first->rdma_capable || range.size == 0) return {};
  if (Range{first->start, first->block->size()}.holds(range.start, range.size)) {
    return {first->block.get()};
  }
  std::vector<Block*> blocks;
  bool capable = true;
  const bool covered = for_each_part(range, [&](const Allocation& it, CUdeviceptr, size_t) {
    capable = capable && it.rdma_capable;
    blocks.push_back(it.block.get());
  });
  if (!covered || !capable) blocks.clear();
  return blocks;
}

}  // namespace

extern "C" {

// The handle of an inner address opens at the allocation's start.
CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr address) {
  FAKE_CUDA_ENTER(kContext);
  const Allocation* allocation = find_allocation(address);
  FAKE_CUDA_TRY(valid_if(allocation && allocation->kind == Kind::kDevice));
  FAKE_CUDA_TRY(answer(handle, {}));
  BlockName name = allocation->block->publish();
  name.size = allocation->size;
  return answer_as(handle, name);
}

CUresult cuIpcOpenMemHandle(CUdeviceptr* address, CUipcMemHandle handle, unsigned flags) {
  FAKE_CUDA_ENTER(kContext);
  BlockName name;
  std::memcpy(&name, &handle, sizeof name);
  FAKE_CUDA_TRY(valid_if(address && flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
  if (name.process == getpid()) return CUDA_ERROR_INVALID_CONTEXT;
  forget_imports_of_destroyed_contexts();
  for (auto& [start, import] : imports) {
    if (import.name != name) continue;
    if (find_allocation(start)->context != current_context()) return CUDA_ERROR_ALREADY_MAPPED;
    ++import.opens;
    return answer(address, start);
  }
  const std::shared_ptr<Block> block = Block::open(name);
  if (!block) return CUDA_ERROR_INVALID_HANDLE;
  FAKE_CUDA_TRY(allocate(Kind::kImported, address, name.size, block));
  imports[*address] = {name, find_allocation(*address)->id, 1};
  return CUDA_SUCCESS;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
  FAKE_CUDA_ENTER(kContext);
  forget_imports_of_destroyed_contexts();
  FAKE_CUDA_TRY(valid_if(imports.contains(address)));
  if (--imports[address].opens > 0) return CUDA_SUCCESS;
  imports.erase(address);
  finish_all();
  remove_allocation(address);
  return CUDA_SUCCESS;
}

CUresult cuMemGetHandleForAddressRange(void* handle, CUdeviceptr address, size_t size,
                                       CUmemRangeHandleType type, unsigned long long flags) {
  FAKE_CUDA_ENTER(kContext);
  const std::vector<Block*> blocks = blocks_for_rdma({address, size});
  FAKE_CUDA_TRY(valid_if(handle && type == CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD && flags <= 1));
  FAKE_CUDA_TRY(valid_if((address | size) % page_size() == 0 && !blocks.empty()));
  const int file = Block::export_range(blocks, address - find_allocation(address)->start, size);
  return file < 0 ? CUDA_ERROR_NOT_SUPPORTED : answer_as(handle, file);
}

// An adapter's writes are visible at once here, so a test can only count this call.
CUresult cuFlushGPUDirectRDMAWrites(CUflushGPUDirectRDMAWritesTarget target,
                                    CUflushGPUDirectRDMAWritesScope scope) {
  FAKE_CUDA_ENTER(kContext);
  return valid_if(target == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX &&
                  (scope == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER ||
                   scope == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_ALL_DEVICES));
}

void* fake_cuda_peer_memory(unsigned long long address, size_t size) {
  const std::lock_guard guard(driver_lock);
  const std::vector<Block*> blocks = blocks_for_rdma({address, size});
  char* alias = blocks.empty() ? nullptr : Block::alias(blocks);
  return alias ? alias + (address - find_allocation(address)->start) : nullptr;
}

}  // extern "C"
}  // namespace fake_cuda
