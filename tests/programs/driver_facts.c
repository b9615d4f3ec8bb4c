// Prints what the CUDA driver answers where its documentation leaves the test double to guess. One
// rank.

#include "gpu.h"

static void print_pointer(const char* name, const void* pointer) {
  unsigned type = 0, managed = 0, ipc = 0, rdma = 0;
  int ordinal = 0;
  CUcontext context = NULL;
  unsigned long long id = 0;
  size_t range = 0;
  CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                 CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                 CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                 CU_POINTER_ATTRIBUTE_CONTEXT,
                                 CU_POINTER_ATTRIBUTE_BUFFER_ID,
                                 CU_POINTER_ATTRIBUTE_RANGE_SIZE,
                                 CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
                                 CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE};
  void* values[] = {&type, &managed, &ordinal, &context, &id, &range, &ipc, &rdma};
  const int error = cuPointerGetAttributes(LENGTH(names), names, values, (CUdeviceptr)pointer);
  printf(
      "  %-8s error %d, type %u, managed %u, device %d, context %s, id %s, range %zu, IPC %u, RDMA "
      "%u\n",
      name, error, type, managed, ordinal, context ? "yes" : "no", id ? "yes" : "no", range, ipc,
      rdma);
}

static unsigned long long id_of(const void* pointer) {
  unsigned long long id = 0;
  cuPointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, (CUdeviceptr)pointer);
  return id;
}

static void print_pointers(void) {
  const char* const names[kKinds] = {"device", "pitched", "pinned", "managed",
                                     "pool",   "VMM",     "global"};
  void* pointers[kKinds];
  CUcontext context = NULL;
  for (enum Kind kind = 0; kind < kKinds; ++kind) pointers[kind] = gpu_allocate(kind, 1000);
  for (int popped = 0; popped < 2; ++popped) {
    printf("1000 bytes, %s a current context:\n", popped ? "without" : "with");
    if (popped) CU(cuCtxPopCurrent(&context));
    for (enum Kind kind = 0; kind < kKinds; ++kind) print_pointer(names[kind], pointers[kind]);
    print_pointer("stack", &context);
  }
  CU(cuCtxPushCurrent(context));
}

static void print_reuse(void) {
  char* first = gpu_allocate(kDevice, 1);
  char* second = gpu_allocate(kDevice, 1);
  const unsigned long long id = id_of(first);
  printf("Two small allocations lie %ld bytes apart.\n", labs(second - first));
  gpu_free(kDevice, first);
  char* third = gpu_allocate(kDevice, 1);
  printf("After a free, the same address: %d; the same id: %d.\n", third == first,
         id_of(third) == id);
  const unsigned long long before_reset = id_of(second);
  gpu_reset();
  printf("After a reset, the same id: %d.\n", id_of(second) == before_reset);
}

static void print_capture(void) {
  CUstream captured = NULL, other = NULL;
  CUevent event = NULL;
  CUgraph graph = NULL;
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  CU(cuStreamCreate(&captured, CU_STREAM_DEFAULT));
  CU(cuStreamCreate(&other, CU_STREAM_DEFAULT));
  CU(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  CU(cuThreadExchangeStreamCaptureMode(&mode));
  CU(cuStreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_GLOBAL));
  printf("During a capture: asking about the legacy stream gives %d,",
         cuStreamIsCapturing(CU_STREAM_LEGACY, &status));
  printf(" an event on another blocking stream %d,", cuEventRecord(event, other));
  printf(" a wait for it %d,", cuEventSynchronize(event));
  printf(" and then its end %d.\n", cuStreamEndCapture(captured, &graph));
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  gpu_start();
  print_pointers();
  print_capture();
  print_reuse();
  return MPI_Finalize();
}
