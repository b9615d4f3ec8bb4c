// Device memory of every kind, for test programs.
//
// It uses the driver API, or with -DGPU_RUNTIME the runtime API wherever that has the call; either
// way the program links the driver. All of it works before MPI_Init, and on a real GPU. A thread
// other than the first calls gpu_start before it uses anything else here.
#pragma once

#include <cuda.h>
#ifdef GPU_RUNTIME
#include <cuda_runtime_api.h>
#endif

#include "harness.h"

// For a call of either API.
#define CU(call) gpu_check((int)(call), #call, __FILE__, __LINE__)

#ifdef GPU_RUNTIME
#define GPU_EITHER(driver_call, runtime_call) CU(runtime_call)
#else
#define GPU_EITHER(driver_call, runtime_call) CU(driver_call)
#endif

enum Kind { kDevice, kPitched, kPinned, kManaged, kPool, kVmm, kGlobal, kKinds };
enum { kGlobalSize = 16 << 20 };  // The most that an allocation of kGlobal can have.

static inline void gpu_check(int error, const char* call, const char* file, int line) {
  if (error == 0) return;
  char failure[512];
  snprintf(failure, sizeof failure, "CUDA error %d from %s", error, call);
  check(0, failure, file, line);
}

// The ranks of a node take its GPUs in turn. Their launchers say before MPI_Init which rank this
// is.
static inline int gpu_ordinal(void) {
  const char* local_rank = getenv("OMPI_COMM_WORLD_LOCAL_RANK");
  int count = 0;
  if (local_rank == NULL) local_rank = getenv("MPI_LOCALRANKID");
  CU(cuInit(0));
  CU(cuDeviceGetCount(&count));
  return local_rank ? atoi(local_rank) % count : 0;
}

// Makes the primary context of that GPU current on this thread.
static inline void gpu_start(void) {
#ifdef GPU_RUNTIME
  CU(cudaSetDevice(gpu_ordinal()));
  CU(cudaFree(NULL));
#else
  CUcontext context = NULL;
  CU(cuDevicePrimaryCtxRetain(&context, gpu_ordinal()));
  CU(cuCtxSetCurrent(context));
#endif
}

static inline void gpu_synchronize(void) {
  GPU_EITHER(cuCtxSynchronize(), cudaDeviceSynchronize());
}

// VMM and global memory that is allocated: what gpu_free needs to know.
static struct GpuRecord {
  void* pointer;
  CUmodule module;
  CUdeviceptr start;
  size_t chunk;
} gpu_records[256];

// A null pointer finds a free record.
static inline struct GpuRecord* gpu_record(const void* pointer) {
  int i = 0;
  while (i < LENGTH(gpu_records) - 1 && gpu_records[i].pointer != pointer) ++i;
  CHECK(gpu_records[i].pointer == pointer);
  return &gpu_records[i];
}

static inline CUmemAllocationProp gpu_vmm_properties(void) {
  CUmemAllocationProp properties;
  int rdma = 0;
  memset(&properties, 0, sizeof properties);
  CU(cuDeviceGetAttribute(&rdma, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED,
                          gpu_ordinal()));
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = gpu_ordinal();
  properties.allocFlags.gpuDirectRDMACapable = rdma;
  return properties;
}

static inline void gpu_map_new_chunk(CUdeviceptr address, size_t size) {
  const CUmemAllocationProp properties = gpu_vmm_properties();
  const CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUmemGenericAllocationHandle chunk = 0;
  CU(cuMemCreate(&chunk, size, &properties, 0));
  CU(cuMemMap(address, size, 0, chunk, 0));
  CU(cuMemRelease(chunk));
  CU(cuMemSetAccess(address, size, &access, 1));
}

// The buffer is as aligned as its size allows, with the seam near its middle.
static inline void* gpu_allocate_across_a_seam(size_t size) {
  const CUmemAllocationProp properties = gpu_vmm_properties();
  struct GpuRecord* record = gpu_record(NULL);
  size_t unit = 0;
  size_t alignment = 256;
  while (alignment > 1 && alignment > size / 2) alignment /= 2;
  const size_t before = size / 2 / alignment * alignment;
  CU(cuMemGetAllocationGranularity(&unit, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
  record->chunk = (size - before + unit - 1) / unit * unit;
  CU(cuMemAddressReserve(&record->start, 2 * record->chunk, 0, 0, 0));
  gpu_map_new_chunk(record->start, record->chunk);
  gpu_map_new_chunk(record->start + record->chunk, record->chunk);
  return record->pointer = (void*)(record->start + record->chunk - before);
}

// Puts new physical memory, of no particular contents, under the second half of a kVmm buffer.
static inline void gpu_remap(void* pointer) {
  const struct GpuRecord* record = gpu_record(pointer);
  gpu_synchronize();
  CU(cuMemUnmap(record->start + record->chunk, record->chunk));
  gpu_map_new_chunk(record->start + record->chunk, record->chunk);
}

// Each is the array of a module of its own.
static inline void* gpu_allocate_global(size_t size) {
  struct GpuRecord* record = gpu_record(NULL);
  char module[256];
  CHECK(size <= kGlobalSize);
  snprintf(module, sizeof module,
           ".version 6.0\n.target sm_50\n.address_size 64\n"
           ".visible .global .align 256 .b8 array[%d];\n",
           kGlobalSize);
  CU(cuModuleLoadData(&record->module, module));
  CU(cuModuleGetGlobal(&record->start, NULL, record->module, "array"));
  return record->pointer = (void*)record->start;
}

// The memory is ready for use on any stream.
static inline void* gpu_allocate(enum Kind kind, size_t size) {
  enum { kRow = 1000 };  // Not a multiple of any pitch.
  union {
    void* pointer;
    CUdeviceptr address;
  } it = {NULL};
  size_t pitch = 0;
  size += size == 0;
  const size_t rows = (size + kRow - 1) / kRow;
  switch (kind) {
    case kPitched:
      GPU_EITHER(cuMemAllocPitch(&it.address, &pitch, kRow, rows, 8),
                 cudaMallocPitch(&it.pointer, &pitch, kRow, rows));
      break;
    case kPinned:
      GPU_EITHER(cuMemAllocHost(&it.pointer, size), cudaMallocHost(&it.pointer, size));
      break;
    case kManaged:
      GPU_EITHER(cuMemAllocManaged(&it.address, size, CU_MEM_ATTACH_GLOBAL),
                 cudaMallocManaged(&it.pointer, size, cudaMemAttachGlobal));
      break;
    case kPool:
      GPU_EITHER(cuMemAllocAsync(&it.address, size, NULL),
                 cudaMallocAsync(&it.pointer, size, NULL));
      GPU_EITHER(cuStreamSynchronize(NULL), cudaStreamSynchronize(NULL));
      break;
    case kVmm: return gpu_allocate_across_a_seam(size);
    case kGlobal: return gpu_allocate_global(size);
    default: GPU_EITHER(cuMemAlloc(&it.address, size), cudaMalloc(&it.pointer, size));
  }
  return it.pointer;
}

// On return the device has the memory back.
static inline void gpu_free(enum Kind kind, void* pointer) {
  if (kind == kPinned) {
    GPU_EITHER(cuMemFreeHost(pointer), cudaFreeHost(pointer));
  } else if (kind == kPool) {
    CUmemoryPool pool = NULL;
    GPU_EITHER(cuMemFreeAsync((CUdeviceptr)pointer, NULL), cudaFreeAsync(pointer, NULL));
    GPU_EITHER(cuStreamSynchronize(NULL), cudaStreamSynchronize(NULL));
    GPU_EITHER(cuDeviceGetDefaultMemPool(&pool, gpu_ordinal()),
               cudaDeviceGetDefaultMemPool(&pool, gpu_ordinal()));
    GPU_EITHER(cuMemPoolTrimTo(pool, 0), cudaMemPoolTrimTo(pool, 0));
  } else if (kind == kVmm) {
    struct GpuRecord* record = gpu_record(pointer);
    gpu_synchronize();
    CU(cuMemUnmap(record->start, record->chunk));
    CU(cuMemUnmap(record->start + record->chunk, record->chunk));
    CU(cuMemAddressFree(record->start, 2 * record->chunk));
    memset(record, 0, sizeof *record);
  } else if (kind == kGlobal) {
    struct GpuRecord* record = gpu_record(pointer);
    gpu_synchronize();
    CU(cuModuleUnload(record->module));
    memset(record, 0, sizeof *record);
  } else if (getenv("UNSEEN_FREES")) {  // This way passes no hook of Pinion's.
    CUresult (*unseen_free)(CUdeviceptr) = NULL;
    CU(cuGetProcAddress("cuMemFree", (void**)&unseen_free, 12000, 0, NULL));
    CU(unseen_free((CUdeviceptr)pointer));
  } else {
    GPU_EITHER(cuMemFree((CUdeviceptr)pointer), cudaFree(pointer));
  }
}

// On the default stream. From pageable memory it may return before the bytes have arrived.
static inline void gpu_write(void* device, const void* host, size_t size) {
  GPU_EITHER(cuMemcpy((CUdeviceptr)device, (CUdeviceptr)host, size),
             cudaMemcpy(device, host, size, cudaMemcpyDefault));
}

// On the default stream.
static inline void gpu_read(void* host, const void* device, size_t size) {
  GPU_EITHER(cuMemcpy((CUdeviceptr)host, (CUdeviceptr)device, size),
             cudaMemcpy(host, device, size, cudaMemcpyDefault));
}

// On a stream that waits for no other, so it sees only what has really arrived.
static inline void gpu_read_unordered(void* host, const void* device, size_t size) {
  CUstream stream = NULL;
  GPU_EITHER(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING),
             cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  GPU_EITHER(cuMemcpyAsync((CUdeviceptr)host, (CUdeviceptr)device, size, stream),
             cudaMemcpyAsync(host, device, size, cudaMemcpyDefault, stream));
  GPU_EITHER(cuStreamSynchronize(stream), cudaStreamSynchronize(stream));
  GPU_EITHER(cuStreamDestroy(stream), cudaStreamDestroy(stream));
}

// On the default stream, and not waited for.
static inline void gpu_memset_async(void* device, int value, size_t size) {
  GPU_EITHER(cuMemsetD8Async((CUdeviceptr)device, value, size, NULL),
             cudaMemsetAsync(device, value, size, NULL));
}

// A real device counts what every process uses; the double counts only this one.
static inline size_t gpu_free_bytes(void) {
  size_t available = 0, total = 0;
  GPU_EITHER(cuMemGetInfo(&available, &total), cudaMemGetInfo(&available, &total));
  return available;
}

// Frees all memory but that of kPool and kVmm, and makes a new context current.
static inline void gpu_reset(void) {
  GPU_EITHER(cuDevicePrimaryCtxReset(gpu_ordinal()), cudaDeviceReset());
  for (int i = 0; i < LENGTH(gpu_records); ++i) {
    if (gpu_records[i].module) memset(&gpu_records[i], 0, sizeof gpu_records[i]);
  }
  gpu_start();
}
