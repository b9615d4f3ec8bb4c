// Plain allocations, pinned host memory, and pointer queries.

#include "tests/fake_cuda/memory.h"

#include <cuda.h>
#include <sys/mman.h>

#include <map>
#include <utility>
#include <vector>

#include "tests/fake_cuda/call.h"
#include "tests/fake_cuda/contexts.h"
#include "tests/fake_cuda/streams.h"

namespace fake_cuda {
namespace {

auto& allocations = *new std::map<CUdeviceptr, Allocation>;

void* pointer(CUdeviceptr address) { return reinterpret_cast<void*>(address); }
CUdeviceptr address_of(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

CUresult allocate_pinned(void** start, size_t size, unsigned flags) {
  FAKE_CUDA_TRY(valid_if(start != nullptr && flags < 2 * CU_MEMHOSTALLOC_WRITECOMBINED));
  CUdeviceptr address = 0;
  if (size > 0) {
    FAKE_CUDA_TRY(allocate(Kind::kPinned, &address, size));
    allocations[address].host_flags = flags | CU_MEMHOSTALLOC_DEVICEMAP;
  }
  return answer(start, pointer(address));
}

// Waits for the device first, as the real calls do.
void free_when_idle(CUdeviceptr start) {
  finish_all();
  remove_allocation(start);
}

bool is_mapped(Range range) {
  const CUdeviceptr start = range.start / page_size() * page_size();
  return msync(pointer(start), range.end() - start, MS_ASYNC) == 0;
}

// For memory that the driver does not know, the answer is zero.
CUresult describe(const Allocation* known, CUdeviceptr address, CUpointer_attribute attribute,
                  void* result) {
  const Allocation none;
  const Allocation& it = known ? *known : none;
  const Range range = it.kind == Kind::kMapped ? it.reservation : it;
  const unsigned type = it.is_host() ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT: return answer_as(result, it.context);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: return answer_as(result, known ? type : 0);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER: return answer_as(result, known ? address : 0);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      return answer_as(result, known && !it.block ? address : 0);
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS: return answer_as<int>(result, it.sync_memops);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID: return answer_as(result, it.id);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED: return answer_as<int>(result, it.kind == Kind::kManaged);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return answer_as(result, known ? it.device : CU_DEVICE_INVALID);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
      return answer_as<int>(result, known && it.kind == Kind::kDevice);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: return answer_as(result, range.start);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE: return answer_as(result, range.size);
    case CU_POINTER_ATTRIBUTE_MAPPED: return answer_as<int>(result, known != nullptr);
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES: return answer_as(result, 0U);
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
      return answer_as<int>(result, it.rdma_capable);
    case CU_POINTER_ATTRIBUTE_ACCESS_FLAGS:
      return answer_as<unsigned>(result, known ? it.access : 0);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE: return answer_as(result, it.pool);
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR: return answer_as(result, it.start);
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
      return answer_as(result, round_up(it.size, page_size()));
    case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
      return answer_as(result, it.block ? it.block->id() : it.id);
    default: return CUDA_ERROR_INVALID_VALUE;
  }
}

CUresult check_managed(CUdeviceptr address, size_t size) {
  const Allocation* allocation = find_allocation(address);
  return valid_if(allocation && allocation->kind == Kind::kManaged &&
                  allocation->holds(address, size));
}

}  // namespace

Allocation* find_even_if_freed(CUdeviceptr address) {
  auto after = allocations.upper_bound(address);
  if (after == allocations.begin()) return nullptr;
  Allocation& allocation = (--after)->second;
  return allocation.holds(address) ? &allocation : nullptr;
}

Allocation* find_allocation(CUdeviceptr address) {
  Allocation* allocation = find_even_if_freed(address);
  return allocation && !allocation->freed ? allocation : nullptr;
}

Allocation* find_starting_at(CUdeviceptr start, Kind kind) {
  Allocation* allocation = find_allocation(start);
  return allocation && allocation->start == start && allocation->kind == kind ? allocation
                                                                              : nullptr;
}

bool overlaps_allocation(Range range) {
  auto after = allocations.lower_bound(range.end());
  return after != allocations.begin() && (--after)->second.end() > range.start;
}

Allocation& add_allocation(Allocation allocation) {
  // Only a registration of host memory that was then unmapped can be in the way.
  while (overlaps_allocation(allocation)) {
    allocations.erase(--allocations.lower_bound(allocation.end()));
  }
  allocation.id = new_id();
  const CUdeviceptr start = allocation.start;
  return allocations[start] = std::move(allocation);
}

CUresult allocate(Kind kind, CUdeviceptr* address, size_t size, std::shared_ptr<Block> block) {
  FAKE_CUDA_TRY(valid_if(address != nullptr && size > 0));
  const bool on_host = kind == Kind::kManaged || kind == Kind::kPinned;
  if (!on_host && !block && !(block = Block::create(size))) return CUDA_ERROR_OUT_OF_MEMORY;
  void* start = mmap(nullptr, size, on_host ? PROT_READ | PROT_WRITE : PROT_NONE,
                     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
  *address = address_of(start);
  Allocation& allocation = add_allocation({{*address, size},
                                           kind,
                                           kind == Kind::kPool ? nullptr : current_context(),
                                           std::move(block)});
  allocation.device = current_context()->device;
  allocation.rdma_capable = kind == Kind::kDevice || kind == Kind::kGlobal;
  return CUDA_SUCCESS;
}

void remove_allocation(CUdeviceptr start) {
  const auto entry = allocations.extract(start);
  if (entry && entry.mapped().kind != Kind::kRegistered && entry.mapped().kind != Kind::kMapped) {
    munmap(pointer(start), entry.mapped().size);
  }
}

void free_memory_of(CUcontext context) {
  std::vector<CUdeviceptr> starts;
  for (const auto& [start, allocation] : allocations) {
    if (allocation.context == context) starts.push_back(start);
  }
  for (const CUdeviceptr start : starts) remove_allocation(start);
}

extern "C" {

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  FAKE_CUDA_ENTER(kContext);
  if (free != nullptr) *free = free_memory();
  if (total != nullptr) *total = total_memory();
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
  FAKE_CUDA_ENTER(kContext);
  return allocate(Kind::kDevice, address, size);
}

CUresult cuMemAllocPitch(CUdeviceptr* address, size_t* pitch, size_t width, size_t height,
                         unsigned element) {
  FAKE_CUDA_ENTER(kContext);
  FAKE_CUDA_TRY(valid_if(element == 4 || element == 8 || element == 16));
  FAKE_CUDA_TRY(answer(pitch, round_up(width, kPitchAlignment)));
  size_t size = 0;
  if (__builtin_mul_overflow(*pitch, height, &size)) return CUDA_ERROR_OUT_OF_MEMORY;
  return allocate(Kind::kDevice, address, size);
}

CUresult cuMemAllocManaged(CUdeviceptr* address, size_t size, unsigned flags) {
  FAKE_CUDA_ENTER(kContext);
  FAKE_CUDA_TRY(valid_if(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST));
  return allocate(Kind::kManaged, address, size);
}

// Managed memory stays in one place, so these two only check their range.
#if CUDA_VERSION >= 12020
CUresult cuMemPrefetchAsync_v2(CUdeviceptr address, size_t size, CUmemLocation, unsigned,
                               CUstream handle) {
  FAKE_CUDA_ENTER(kContext);
  StreamRef stream;
  FAKE_CUDA_TRY(find_stream(handle, &stream));
  return check_managed(address, size);
}

CUresult cuMemAdvise_v2(CUdeviceptr address, size_t size, CUmem_advise, CUmemLocation) {
  FAKE_CUDA_ENTER(kContext);
  return check_managed(address, size);
}
#endif

CUresult cuMemFree(CUdeviceptr address) {
  FAKE_CUDA_ENTER(kContext);
  if (address == 0) return CUDA_SUCCESS;
  FAKE_CUDA_TRY(valid_if(find_starting_at(address, Kind::kDevice) ||
                         find_starting_at(address, Kind::kManaged) ||
                         find_starting_at(address, Kind::kPool)));
  free_when_idle(address);
  return current_context()->fault;
}

CUresult cuMemAllocHost(void** start, size_t size) {
  FAKE_CUDA_ENTER(kContext);
  return allocate_pinned(start, size, 0);
}

CUresult cuMemHostAlloc(void** start, size_t size, unsigned flags) {
  FAKE_CUDA_ENTER(kContext);
  return allocate_pinned(start, size, flags);
}

CUresult cuMemFreeHost(void* start) {
  FAKE_CUDA_ENTER(kContext);
  if (start == nullptr) return CUDA_SUCCESS;
  FAKE_CUDA_TRY(valid_if(find_starting_at(address_of(start), Kind::kPinned)));
  free_when_idle(address_of(start));
  return CUDA_SUCCESS;
}

CUresult cuMemHostRegister(void* start, size_t size, unsigned flags) {
  FAKE_CUDA_ENTER(kContext);
  const Range range{address_of(start), size};
  FAKE_CUDA_TRY(valid_if(size > 0 && flags < 2 * CU_MEMHOSTREGISTER_READ_ONLY && is_mapped(range)));
  if (overlaps_allocation(range)) {
    const Allocation* first = find_even_if_freed(range.start);
    return first && first->kind != Kind::kRegistered ? CUDA_ERROR_INVALID_VALUE
                                                     : CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
  }
  add_allocation({range, Kind::kRegistered, current_context()}).host_flags = flags;
  return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void* start) {
  FAKE_CUDA_ENTER(kContext);
  if (!find_starting_at(address_of(start), Kind::kRegistered)) {
    return CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
  }
  free_when_idle(address_of(start));
  return CUDA_SUCCESS;
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* host, unsigned flags) {
  FAKE_CUDA_ENTER(kContext);
  const Allocation* allocation = find_allocation(address_of(host));
  FAKE_CUDA_TRY(valid_if(flags == 0 && allocation && allocation->is_host()));
  return answer(address, address_of(host));
}

CUresult cuMemHostGetFlags(unsigned* flags, void* host) {
  FAKE_CUDA_ENTER(kContext);
  const Allocation* allocation = find_allocation(address_of(host));
  FAKE_CUDA_TRY(valid_if(allocation && allocation->is_host()));
  return answer(flags, allocation->host_flags);
}

CUresult cuMemGetAddressRange(CUdeviceptr* start, size_t* size, CUdeviceptr address) {
  FAKE_CUDA_ENTER(kContext);
  const Allocation* allocation = find_allocation(address);
  if (allocation == nullptr) return CUDA_ERROR_NOT_FOUND;
  if (start != nullptr) *start = allocation->start;
  if (size != nullptr) *size = allocation->size;
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void* result, CUpointer_attribute attribute, CUdeviceptr address) {
  FAKE_CUDA_ENTER(kInit);
  const Allocation* allocation = find_allocation(address);
  FAKE_CUDA_TRY(valid_if(allocation != nullptr));
  FAKE_CUDA_TRY(valid_if(attribute != CU_POINTER_ATTRIBUTE_HOST_POINTER || !allocation->block));
  return describe(allocation, address, attribute, result);
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** results,
                                CUdeviceptr address) {
  FAKE_CUDA_ENTER(kInit);
  FAKE_CUDA_TRY(valid_if(attributes != nullptr && results != nullptr));
  const Allocation* allocation = find_allocation(address);
  for (unsigned i = 0; i < count; ++i) {
    FAKE_CUDA_TRY(describe(allocation, address, attributes[i], results[i]));
  }
  return CUDA_SUCCESS;
}

CUresult cuPointerSetAttribute(const void* value, CUpointer_attribute attribute,
                               CUdeviceptr address) {
  FAKE_CUDA_ENTER(kInit);
  Allocation* allocation = find_allocation(address);
  FAKE_CUDA_TRY(valid_if(value && allocation && attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS));
  if (allocation->kind == Kind::kMapped) return CUDA_ERROR_NOT_SUPPORTED;
  allocation->sync_memops = *static_cast<const unsigned*>(value) != 0;
  if (allocation->sync_memops) finish_all(allocation->context);
  return CUDA_SUCCESS;
}

}  // extern "C"
}  // namespace fake_cuda
