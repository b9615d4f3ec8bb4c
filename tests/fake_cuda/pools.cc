// Stream-ordered allocation. A pool keeps freed memory, and hands its address out again with a new
// buffer id, until it is trimmed or a synchronisation finds it above its threshold.

#include <cuda.h>

#include <map>
#include <vector>

#include "tests/fake_cuda/call.h"
#include "tests/fake_cuda/contexts.h"
#include "tests/fake_cuda/memory.h"
#include "tests/fake_cuda/streams.h"

namespace fake_cuda {
namespace {

struct Spare {
  CUdeviceptr start;
  size_t size;  // In whole pages.
  Mark freed;
};

struct Pool {
  std::vector<Spare> spares;
  std::vector<CUdeviceptr> starts;  // Of its allocations, and of some that cuMemFree has taken.
  cuuint64_t threshold = 0;
  bool destroyed = false;
};

auto& pools = *new std::map<CUmemoryPool, Pool>;
CUmemoryPool chosen_pool = nullptr;

CUmemoryPool default_pool() {
  static const auto handle = pools.emplace(new_handle<CUmemoryPool>(), Pool()).first->first;
  return handle;
}

CUmemoryPool current_pool() { return chosen_pool ? chosen_pool : default_pool(); }

CUresult check_pool(CUmemoryPool handle) {
  return valid_if(pools.contains(handle) && !pools[handle].destroyed);
}

// The bytes that the pool has taken from the device; without its spares, those in use.
cuuint64_t bytes_of(CUmemoryPool handle, bool with_spares) {
  cuuint64_t bytes = 0;
  std::erase_if(pools[handle].starts, [&](CUdeviceptr start) {
    const Allocation* it = find_even_if_freed(start);
    if (it == nullptr || it->start != start || it->pool != handle) return true;
    if (with_spares || !it->freed) bytes += it->block->size();
    return false;
  });
  return bytes;
}

void trim(CUmemoryPool handle, cuuint64_t keep) {
  if (pools[handle].spares.empty()) return;
  cuuint64_t reserved = bytes_of(handle, true);
  std::erase_if(pools[handle].spares, [&](const Spare& spare) {
    if (reserved <= keep || !reached(spare.freed)) return false;
    remove_allocation(spare.start);
    reserved -= spare.size;
    return true;
  });
}

CUresult allocate_from(CUmemoryPool handle, CUdeviceptr* address, size_t size, CUstream on) {
  StreamRef stream;
  FAKE_CUDA_TRY(find_stream(on, &stream));
  FAKE_CUDA_TRY(check_pool(handle));
  FAKE_CUDA_TRY(answer(address, 0));
  if (size == 0) return CUDA_SUCCESS;
  Pool& pool = pools[handle];
  const auto fit = std::ranges::find_if(pool.spares, [&](const Spare& spare) {
    return spare.size == round_up(size, page_size()) &&
           (spare.freed.stream == stream || reached(spare.freed));
  });
  if (fit != pool.spares.end()) {
    const Spare spare = *fit;
    pool.spares.erase(fit);
    finish(spare.freed);
    Allocation& allocation = *find_even_if_freed(spare.start);
    allocation.size = size;
    allocation.id = new_id();
    allocation.device = current_context()->device;
    allocation.freed = allocation.sync_memops = false;
    return answer(address, spare.start);
  }
  if (size > free_memory()) {
    finish_all(context_of(*stream));
    trim(handle, 0);
  }
  FAKE_CUDA_TRY(allocate(Kind::kPool, address, size));
  find_allocation(*address)->pool = handle;
  std::erase(pool.starts, *address);
  pool.starts.push_back(*address);
  return CUDA_SUCCESS;
}

}  // namespace

void trim_pools() {
  for (const auto& [handle, pool] : pools) trim(handle, pool.threshold);
}

extern "C" {

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool* handle, CUdevice device) {
  FAKE_CUDA_ENTER(kInit);
  FAKE_CUDA_TRY(check_device(device));
  return answer(handle, default_pool());
}

CUresult cuDeviceGetMemPool(CUmemoryPool* handle, CUdevice device) {
  FAKE_CUDA_ENTER(kInit);
  FAKE_CUDA_TRY(check_device(device));
  return answer(handle, current_pool());
}

CUresult cuDeviceSetMemPool(CUdevice device, CUmemoryPool handle) {
  FAKE_CUDA_ENTER(kInit);
  FAKE_CUDA_TRY(check_device(device));
  FAKE_CUDA_TRY(check_pool(handle));
  chosen_pool = handle;
  return CUDA_SUCCESS;
}

CUresult cuMemPoolCreate(CUmemoryPool* handle, const CUmemPoolProps* properties) {
  FAKE_CUDA_ENTER(kInit);
  FAKE_CUDA_TRY(valid_if(properties && properties->allocType == CU_MEM_ALLOCATION_TYPE_PINNED &&
                         properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE));
  FAKE_CUDA_TRY(check_device(properties->location.id));
  FAKE_CUDA_TRY(answer(handle, new_handle<CUmemoryPool>()));
  pools[*handle] = {};
  return CUDA_SUCCESS;
}

CUresult cuMemPoolDestroy(CUmemoryPool handle) {
  FAKE_CUDA_ENTER(kInit);
  FAKE_CUDA_TRY(check_pool(handle));
  FAKE_CUDA_TRY(valid_if(handle != default_pool()));
  if (chosen_pool == handle) chosen_pool = nullptr;
  pools[handle].destroyed = true;
  pools[handle].threshold = 0;
  trim(handle, 0);
  return CUDA_SUCCESS;
}

CUresult cuMemPoolTrimTo(CUmemoryPool handle, size_t keep) {
  FAKE_CUDA_ENTER(kInit);
  FAKE_CUDA_TRY(check_pool(handle));
  trim(handle, keep);
  return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void* value) {
  FAKE_CUDA_ENTER(kInit);
  FAKE_CUDA_TRY(check_pool(handle));
  FAKE_CUDA_TRY(valid_if(value != nullptr));
  if (attribute != CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) {
    return valid_if(attribute < CU_MEMPOOL_ATTR_RELEASE_THRESHOLD);  // The policies for reuse.
  }
  pools[handle].threshold = *static_cast<cuuint64_t*>(value);
  return CUDA_SUCCESS;
}

CUresult cuMemPoolGetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void* value) {
  FAKE_CUDA_ENTER(kInit);
  FAKE_CUDA_TRY(check_pool(handle));
  switch (attribute) {
    case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD: return answer_as(value, pools[handle].threshold);
    case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT: return answer_as(value, bytes_of(handle, true));
    case CU_MEMPOOL_ATTR_USED_MEM_CURRENT: return answer_as(value, bytes_of(handle, false));
    default: return CUDA_ERROR_NOT_SUPPORTED;
  }
}

CUresult cuMemAllocAsync(CUdeviceptr* address, size_t size, CUstream stream) {
  FAKE_CUDA_ENTER(kInit);
  return allocate_from(current_pool(), address, size, stream);
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, size_t size, CUmemoryPool handle,
                                 CUstream stream) {
  FAKE_CUDA_ENTER(kInit);
  return allocate_from(handle, address, size, stream);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream on) {
  FAKE_CUDA_ENTER(kInit);
  StreamRef stream;
  FAKE_CUDA_TRY(find_stream(on, &stream));
  if (address == 0) return CUDA_SUCCESS;
  if (Allocation* plain = find_starting_at(address, Kind::kDevice)) {
    plain->freed = true;
    enqueue(stream, [address] {
      remove_allocation(address);
      return CUDA_SUCCESS;
    });
    return CUDA_SUCCESS;
  }
  Allocation* allocation = find_starting_at(address, Kind::kPool);
  FAKE_CUDA_TRY(valid_if(allocation != nullptr));
  allocation->freed = true;
  const Mark freed = enqueue(stream, [] { return CUDA_SUCCESS; });
  pools[allocation->pool].spares.push_back({address, allocation->block->size(), freed});
  return CUDA_SUCCESS;
}

}  // extern "C"
}  // namespace fake_cuda
