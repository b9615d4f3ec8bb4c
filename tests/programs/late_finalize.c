// Ends MPI from a destructor, after the program has let go of the CUDA driver's context.

#include "device_buffers.h"

__attribute__((destructor)) static void finalize(void) { MPI_Finalize(); }

int main(int argc, char** argv) {
  enum { kSize = 1 << 20 };
  gpu_start();
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(WORLD, &rank);
  next = previous = 1 - rank;
  char* in = on_device(kSize, -1);
  shift(on_device(kSize, rank), in, kSize, MPI_BYTE);
  expect(in, kSize, previous);
  CU(cuDevicePrimaryCtxRelease(0));
  return 0;
}
