// A test double of the CUDA runtime. Like the real one it imports no driver symbol: it opens the
// driver, looks up cuGetProcAddress, and gets every other call from that. So an interposer of the
// driver sees none of its calls, and in the static form an interposer of the runtime sees none.

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <pthread.h>

#include "tests/fake_cuda/errors.h"

static __typeof__(&cuGetProcAddress) look_up;
static pthread_once_t opened = PTHREAD_ONCE_INIT;
static pthread_mutex_t primary_lock = PTHREAD_MUTEX_INITIALIZER;
static CUcontext primaries[8];    // This runtime's one reference to each.
static _Thread_local int chosen;  // By cudaSetDevice.
static _Thread_local cudaError_t last_error;

static void open_driver(void) {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (driver != NULL) look_up = (__typeof__(look_up))dlsym(driver, "cuGetProcAddress_v2");
}

// Only a driver that has shut down lacks a call that is asked for here.
static CUresult unloading(void) { return CUDA_ERROR_DEINITIALIZED; }

static void* find(const char* name) {
  enum { kVersion = 12000 };  // The forms that this file calls are those of that release.
  void* function = NULL;
  look_up(name, &function, kVersion, CU_GET_PROC_ADDRESS_DEFAULT, NULL);
  return function ? function : (void*)unloading;
}

// Calls the driver. The two APIs number their errors alike.
#define CALL(name, text, ...) ((cudaError_t)((__typeof__(&(name)))find(text))(__VA_ARGS__))
#define DRIVER(name, ...) CALL(name, #name, __VA_ARGS__)

// The same in a context, as the result of a runtime call.
#define FORWARD(name, ...) \
  (noted(enter_context()) ? last_error : noted(CALL(name, #name, __VA_ARGS__)))

static cudaError_t noted(cudaError_t error) {
  if (error != cudaSuccess && error != cudaErrorNotReady) last_error = error;
  return error;
}

static cudaError_t initialize(void) {
  pthread_once(&opened, open_driver);
  return look_up ? DRIVER(cuInit, 0) : cudaErrorInsufficientDriver;
}

static cudaError_t bind_primary(void) {
  unsigned flags = 0;
  int active = 0;
  CUcontext* primary = &primaries[chosen];
  pthread_mutex_lock(&primary_lock);
  cudaError_t error = DRIVER(cuDevicePrimaryCtxGetState, chosen, &flags, &active);
  if (!error && *primary && !active) error = DRIVER(cuDevicePrimaryCtxRelease, chosen);
  if (!error && (!*primary || !active)) error = DRIVER(cuDevicePrimaryCtxRetain, primary, chosen);
  if (!error) error = DRIVER(cuCtxSetCurrent, *primary);
  pthread_mutex_unlock(&primary_lock);
  return error;
}

// Uses the thread's context if it has a live one, and else the primary one.
static cudaError_t enter_context(void) {
  unsigned long long id = 0;
  const cudaError_t error = initialize();
  return error || DRIVER(cuCtxGetId, NULL, &id) == cudaSuccess ? error : bind_primary();
}

static CUstream per_thread(cudaStream_t stream) { return stream ? stream : CU_STREAM_PER_THREAD; }

cudaError_t cudaGetLastError(void) {
  const cudaError_t error = last_error;
  last_error = cudaSuccess;
  return error;
}

cudaError_t cudaPeekAtLastError(void) { return last_error; }

static const char* describe(cudaError_t error, int by_name) {
#define ERROR(driver_name, name, text) \
  if (error == (name)) return by_name ? #name : (text);
  FAKE_CUDA_ERRORS(ERROR)
  ERROR(, cudaErrorInsufficientDriver, "no driver, or too old a one")
  return "unrecognized error code";
}

const char* cudaGetErrorName(cudaError_t error) { return describe(error, 1); }
const char* cudaGetErrorString(cudaError_t error) { return describe(error, 0); }

cudaError_t cudaGetDeviceCount(int* count) {
  const cudaError_t error = initialize();
  return noted(error ? error : DRIVER(cuDeviceGetCount, count));
}

cudaError_t cudaGetDevice(int* device) {
  const cudaError_t error = initialize();
  return noted(error ? error : DRIVER(cuDeviceGet, device, chosen));
}

cudaError_t cudaSetDevice(int ordinal) {
  CUdevice device = 0;
  cudaError_t error = initialize();
  if (!error) error = DRIVER(cuDeviceGet, &device, ordinal);
  if (!error) chosen = device;
  return noted(error ? error : bind_primary());
}

cudaError_t cudaDeviceReset(void) {
  const cudaError_t error = initialize();
  return noted(error ? error : DRIVER(cuDevicePrimaryCtxReset, chosen));
}

cudaError_t cudaMalloc(void** start, size_t size) {
  if (size > 0 || start == NULL) return FORWARD(cuMemAlloc, (CUdeviceptr*)start, size);
  *start = NULL;
  return noted(enter_context());
}

cudaError_t cudaDeviceSynchronize(void) { return FORWARD(cuCtxSynchronize); }

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return FORWARD(cuMemGetInfo, free, total);
}

cudaError_t cudaMallocPitch(void** start, size_t* pitch, size_t width, size_t height) {
  return FORWARD(cuMemAllocPitch, (CUdeviceptr*)start, pitch, width, height, 16);
}

cudaError_t cudaMallocManaged(void** start, size_t size, unsigned flags) {
  return FORWARD(cuMemAllocManaged, (CUdeviceptr*)start, size, flags);
}

cudaError_t cudaMallocHost(void** start, size_t size) {
  return FORWARD(cuMemHostAlloc, start, size, 0);
}

cudaError_t cudaHostAlloc(void** start, size_t size, unsigned flags) {
  return FORWARD(cuMemHostAlloc, start, size, flags);
}

cudaError_t cudaHostRegister(void* start, size_t size, unsigned flags) {
  return FORWARD(cuMemHostRegister, start, size, flags);
}

cudaError_t cudaHostUnregister(void* start) { return FORWARD(cuMemHostUnregister, start); }

cudaError_t cudaMallocAsync(void** start, size_t size, cudaStream_t stream) {
  return FORWARD(cuMemAllocAsync, (CUdeviceptr*)start, size, stream);
}

cudaError_t cudaFree(void* start) { return FORWARD(cuMemFree, (CUdeviceptr)start); }

cudaError_t cudaFreeAsync(void* start, cudaStream_t stream) {
  return FORWARD(cuMemFreeAsync, (CUdeviceptr)start, stream);
}

cudaError_t cudaFreeAsync_ptsz(void* start, cudaStream_t stream) {
  return FORWARD(cuMemFreeAsync, (CUdeviceptr)start, per_thread(stream));
}

cudaError_t cudaFreeHost(void* start) { return FORWARD(cuMemFreeHost, start); }

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t* pool, int device) {
  return FORWARD(cuDeviceGetDefaultMemPool, pool, device);
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t keep) {
  return FORWARD(cuMemPoolTrimTo, pool, keep);
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t size, enum cudaMemcpyKind kind) {
  const CUdeviceptr target = (CUdeviceptr)to, source = (CUdeviceptr)from;
  switch (kind) {
    case cudaMemcpyHostToDevice: return FORWARD(cuMemcpyHtoD, target, from, size);
    case cudaMemcpyDeviceToHost: return FORWARD(cuMemcpyDtoH, to, source, size);
    case cudaMemcpyDeviceToDevice: return FORWARD(cuMemcpyDtoD, target, source, size);
    default: return FORWARD(cuMemcpy, target, source, size);
  }
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const CUdeviceptr target = (CUdeviceptr)to, source = (CUdeviceptr)from;
  switch (kind) {
    case cudaMemcpyHostToDevice: return FORWARD(cuMemcpyHtoDAsync, target, from, size, stream);
    case cudaMemcpyDeviceToHost: return FORWARD(cuMemcpyDtoHAsync, to, source, size, stream);
    case cudaMemcpyDeviceToDevice: return FORWARD(cuMemcpyDtoDAsync, target, source, size, stream);
    default: return FORWARD(cuMemcpyAsync, target, source, size, stream);
  }
}

cudaError_t cudaMemset(void* to, int value, size_t size) {
  return FORWARD(cuMemsetD8, (CUdeviceptr)to, value, size);
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t size, cudaStream_t stream) {
  return FORWARD(cuMemsetD8Async, (CUdeviceptr)to, value, size, stream);
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  return FORWARD(cuStreamCreate, stream, CU_STREAM_DEFAULT);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return FORWARD(cuStreamCreate, stream, flags);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) { return FORWARD(cuStreamDestroy, stream); }

cudaError_t cudaStreamQuery(cudaStream_t stream) { return FORWARD(cuStreamQuery, stream); }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return FORWARD(cuStreamSynchronize, stream);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return FORWARD(cuStreamWaitEvent, stream, event, flags);
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return FORWARD(cuEventCreate, event, CU_EVENT_DEFAULT);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return FORWARD(cuEventCreate, event, flags);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) { return FORWARD(cuEventDestroy, event); }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return FORWARD(cuEventRecord, event, stream);
}

cudaError_t cudaEventQuery(cudaEvent_t event) { return FORWARD(cuEventQuery, event); }

cudaError_t cudaEventSynchronize(cudaEvent_t event) { return FORWARD(cuEventSynchronize, event); }
