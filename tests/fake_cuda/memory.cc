// Allocations, pointer queries and copies. A device address is an inaccessible mapping; its bytes
// live elsewhere.

#include <sys/mman.h>

#include <cstdint>
#include <cstring>
#include <map>
#include <mutex>

#include "tests/fake_cuda/state.h"

namespace {

enum class Kind { kDevice, kManaged, kPinned };

struct Allocation {
  Kind kind;
  CUdeviceptr start;
  size_t size;
  CUcontext context;
  unsigned long long id;
  std::vector<char> device_bytes;
};

struct Heap {
  std::mutex mutex;
  std::map<CUdeviceptr, Allocation> by_start;
  unsigned long long last_id = 0;
};

Heap& heap = *new Heap;  // Programs free from their destructors.

void* pointer(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

// Needs the mutex.
Allocation* find(CUdeviceptr address) {
  auto after = heap.by_start.upper_bound(address);
  if (after == heap.by_start.begin()) return nullptr;
  Allocation& allocation = (--after)->second;
  return address - allocation.start < allocation.size ? &allocation : nullptr;
}

// Where the bytes of a range are, if one allocation holds it.
char* bytes_at(CUdeviceptr address, size_t size) {
  const std::lock_guard guard(heap.mutex);
  Allocation* allocation = find(address);
  if (!allocation || size > allocation->start + allocation->size - address) return nullptr;
  return allocation->kind == Kind::kDevice ? &allocation->device_bytes[address - allocation->start]
                                           : static_cast<char*>(pointer(address));
}

CUresult allocate(Kind kind, CUdeviceptr* address, size_t size) {
  if (const CUresult error = fake_cuda::check_context()) return error;
  if (size == 0 || address == nullptr) return CUDA_ERROR_INVALID_VALUE;
  const bool device = kind == Kind::kDevice;
  void* start = mmap(nullptr, size, device ? PROT_NONE : PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
  *address = reinterpret_cast<CUdeviceptr>(start);
  const std::lock_guard guard(heap.mutex);
  heap.by_start[*address] = {kind,           *address,
                             size,           fake_cuda::current_context(),
                             ++heap.last_id, std::vector<char>(device ? size : 0, '\xdd')};
  return CUDA_SUCCESS;
}

CUresult copy(void* to, const void* from, size_t size) {
  if (const CUresult error = fake_cuda::check_context()) return error;
  if (size == 0) return CUDA_SUCCESS;
  if (to == nullptr || from == nullptr) return CUDA_ERROR_INVALID_VALUE;
  std::memmove(to, from, size);
  return CUDA_SUCCESS;
}

// For either kind of pointer, as with unified addressing.
void* any_bytes_at(CUdeviceptr address, size_t size) {
  return bytes_at(address, 0) ? bytes_at(address, size) : pointer(address);
}

template <class T>
CUresult store(void* result, T value) {
  std::memcpy(result, &value, sizeof value);
  return CUDA_SUCCESS;
}

// For memory that the driver does not know, the answer is zero.
CUresult describe(const Allocation* known, CUpointer_attribute attribute, void* result) {
  static const Allocation none{};
  const Allocation& allocation = known ? *known : none;
  const unsigned type =
      allocation.kind == Kind::kPinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: return store(result, known ? type : 0U);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return store<int>(result, allocation.kind == Kind::kManaged);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: return store(result, known ? 0 : CU_DEVICE_INVALID);
    case CU_POINTER_ATTRIBUTE_CONTEXT: return store<void*>(result, allocation.context);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID: return store(result, allocation.id);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: return store(result, allocation.start);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE: return store(result, allocation.size);
    default: return CUDA_ERROR_NOT_SUPPORTED;
  }
}

}  // namespace

void fake_cuda::free_memory_of(CUcontext context) {
  const std::lock_guard guard(heap.mutex);
  std::erase_if(heap.by_start, [&](const auto& entry) {
    return entry.second.context == context && munmap(pointer(entry.first), entry.second.size) == 0;
  });
}

extern "C" {

CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
  return allocate(Kind::kDevice, address, size);
}

CUresult cuMemAllocManaged(CUdeviceptr* address, size_t size, unsigned) {
  return allocate(Kind::kManaged, address, size);
}

CUresult cuMemAllocHost(void** start, size_t size) {
  CUdeviceptr address = 0;
  const CUresult result = allocate(Kind::kPinned, &address, size);
  *start = pointer(address);
  return result;
}

CUresult cuMemHostAlloc(void** start, size_t size, unsigned) { return cuMemAllocHost(start, size); }

CUresult cuMemFree(CUdeviceptr address) {
  if (const CUresult error = fake_cuda::check_context()) return error;
  const std::lock_guard guard(heap.mutex);
  const auto freed = heap.by_start.extract(address);
  if (!freed) return CUDA_ERROR_INVALID_VALUE;
  munmap(pointer(address), freed.mapped().size);
  return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void* start) { return cuMemFree(reinterpret_cast<CUdeviceptr>(start)); }

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t size) {
  return copy(bytes_at(to, size), from, size);
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t size) {
  return copy(to, bytes_at(from, size), size);
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t size) {
  return copy(bytes_at(to, size), bytes_at(from, size), size);
}

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size) {
  return copy(any_bytes_at(to, size), any_bytes_at(from, size), size);
}

CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t size) {
  return cuMemcpyHtoD(to, std::vector<unsigned char>(size, value).data(), size);
}

CUresult cuPointerGetAttribute(void* result, CUpointer_attribute attribute, CUdeviceptr address) {
  if (!fake_cuda::initialized) return CUDA_ERROR_NOT_INITIALIZED;
  const std::lock_guard guard(heap.mutex);
  const Allocation* allocation = find(address);
  return allocation ? describe(allocation, attribute, result) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** results,
                                CUdeviceptr address) {
  if (!fake_cuda::initialized) return CUDA_ERROR_NOT_INITIALIZED;
  const std::lock_guard guard(heap.mutex);
  for (unsigned i = 0; i < count; ++i) {
    if (const CUresult error = describe(find(address), attributes[i], results[i])) return error;
  }
  return CUDA_SUCCESS;
}

}  // extern "C"
