// Device buffers in receives from any source, on a communicator with several routes.

#include "device_buffers.h"

static void from_every_rank(void) {
  static const int sizes[] = {8, 70000, 1 << 20};
  for (int i = 0; i < LENGTH(sizes); ++i) {
    char* buffer = on_device(sizes[i], rank);
    if (rank > 0) MPI_Send(buffer, sizes[i], MPI_BYTE, 0, i, WORLD);
    for (int left = ranks - 1; rank == 0 && left > 0; --left) {
      MPI_Request request;
      MPI_Status status;
      MPI_Irecv(buffer, sizes[i], MPI_BYTE, MPI_ANY_SOURCE, i, WORLD, &request);
      MPI_Wait(&request, &status);
      expect(buffer, sizes[i], status.MPI_SOURCE);
    }
    gpu_free(kDevice, buffer);
  }
}

int main(int argc, char** argv) {
  const struct Case cases[] = {CASE(from_every_rank)};
  gpu_start();
  return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, LENGTH(cases));
}
