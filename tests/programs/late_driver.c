// Opens the CUDA driver only after MPI has carried a message, then sends from device memory.

#include <cuda.h>
#include <dlfcn.h>

#include "harness.h"

#define CALL(name, ...) \
  CHECK(((__typeof__(&(name)))dlsym(driver, #name))(__VA_ARGS__) == CUDA_SUCCESS)

static void driver_opened_late(void) {
  enum { kSize = 4 << 20 };  // So large that malloc maps it, and Pinion has to look for a driver.
  char* buffer = filled(kSize, rank);
  MPI_Sendrecv_replace(buffer, kSize, MPI_BYTE, next, 0, previous, 0, WORLD, MPI_STATUS_IGNORE);

  void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  CUcontext context = NULL;
  CUdeviceptr address = 0;
  CHECK(driver != NULL);
  CALL(cuInit, 0);
  CALL(cuDevicePrimaryCtxRetain, &context, 0);
  CALL(cuCtxSetCurrent, context);
  CALL(cuMemAlloc_v2, &address, kSize);
  CALL(cuMemcpyHtoD_v2, address, buffer, kSize);
  MPI_Sendrecv((void*)address, kSize, MPI_BYTE, previous, 0, buffer, kSize, MPI_BYTE, next, 0,
               WORLD, MPI_STATUS_IGNORE);
  CHECK(holds(buffer, kSize, rank));
  free(buffer);
}

int main(int argc, char** argv) {
  const struct Case cases[] = {CASE(driver_opened_late)};
  return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, LENGTH(cases));
}
