// Every kind of CUDA memory, and what happens when it goes. Two ranks.

#include "device_buffers.h"

enum { kMiB = 1 << 20 };

static char* from_before_init;

static void memory_from_before_init(void) {
  char got = -1;
  gpu_memset_async(from_before_init, rank, 1);
  shift(from_before_init, &got, 1, MPI_BYTE);
  CHECK(got == previous);
}

// Freeing and allocating again tends to give the same address other contents.
static void every_kind(void) {
  const int sizes[] = {8, kMiB + 1, kMiB + 1};
  for (enum Kind kind = 0; kind < kKinds; ++kind) {
    for (int i = 0; i < LENGTH(sizes); ++i) {
      char* out = filled_as(kind, sizes[i], rank + 2 * i);
      char* in = filled_as(kind, sizes[i], -1);
      if (kind == kPinned) gpu_synchronize();  // It is host memory, which no stream orders.
      shift(out, in, sizes[i], MPI_BYTE);
      expect(in, sizes[i], previous + 2 * i);
      MPI_Bcast(out, sizes[i], MPI_BYTE, 0, WORLD);
      expect(out, sizes[i], 2 * i);
      gpu_free(kind, out);
      gpu_free(kind, in);
    }
  }
}

// The managed block comes first, and there are enough blocks for the kernel.
static void one_type_over_managed_and_host_memory(void) {
  enum { kBlocks = 6 };
  char local[2 * kBlocks];
  char* managed = filled_as(kManaged, 1, rank);
  MPI_Aint starts[kBlocks];
  MPI_Datatype all;
  memset(local, rank, sizeof local);
  for (int i = 0; i < kBlocks; ++i) MPI_Get_address(i ? &local[2L * i] : managed, &starts[i]);
  MPI_Type_create_hindexed_block(kBlocks, 1, starts, MPI_BYTE, &all);
  MPI_Type_commit(&all);
  MPI_Sendrecv_replace(MPI_BOTTOM, 1, all, next, 0, previous, 0, WORLD, MPI_STATUS_IGNORE);
  expect(managed, 1, previous);
  CHECK(local[2] == previous && local[3] == rank && local[10] == previous);
  MPI_Type_free(&all);
  gpu_free(kManaged, managed);
}

static void a_remapped_reservation(void) {
  enum { kSize = 9 * kMiB };
  char* out = gpu_allocate(kVmm, kSize);
  char* in = gpu_allocate(kVmm, kSize);
  for (int round = 0; round < 2; ++round) {
    char* contents = filled(kSize, rank + 2 * round);
    gpu_write(out, contents, kSize);
    shift(out, in, kSize, MPI_BYTE);
    expect(in, kSize, previous + 2 * round);
    gpu_remap(out);
    gpu_remap(in);
    free(contents);
  }
  gpu_free(kVmm, out);
  gpu_free(kVmm, in);
}

static void more_than_the_staging_buffer_holds(void) {
  enum { kSize = 40 * kMiB + 8 };
  char* buffer = on_device(kSize, rank);
  if (rank == 0) MPI_Send(buffer, kSize, MPI_BYTE, 1, 0, WORLD);
  if (rank == 1) MPI_Recv(buffer, kSize, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
  expect_and_free(buffer, kSize, 0);
}

static void truncation(void) {
  char* out = on_device(kMiB, rank);
  char* in = on_device(kMiB, previous);
  MPI_Request send;
  gpu_memset_async(in, 0, kMiB / 2);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  MPI_Isend(out, kMiB, MPI_BYTE, next, 0, WORLD, &send);
  CHECK(class_of(MPI_Recv(in, kMiB / 2, MPI_BYTE, previous, 0, WORLD, MPI_STATUS_IGNORE)) ==
        MPI_ERR_TRUNCATE);
  MPI_Wait(&send, MPI_STATUS_IGNORE);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
  expect_and_free(in, kMiB, previous);
  gpu_free(kDevice, out);
}

// The peer makes no MPI call between the message and the measurement.
static void freeing_gives_the_memory_back(void) {
  size_t after_first = 0;
  for (int size = 64 * kMiB; size <= 256 * kMiB; size *= 2) {
    char* buffer = gpu_allocate(kDevice, size);
    shift(buffer, buffer + kMiB, kMiB, MPI_BYTE);
    gpu_free(kDevice, buffer);
    const size_t available = gpu_free_bytes();
    MPI_Barrier(WORLD);  // A real device counts the other rank's memory too.
    const size_t settled = available > gpu_free_bytes() ? available : gpu_free_bytes();
    if (after_first == 0) after_first = settled;
    CHECK(settled + 16 * (size_t)kMiB >= after_first);
    MPI_Barrier(WORLD);
  }
}

// The last messages leave memory that is never freed, and a device that is reset before the end.
static void resets(void) {
  MPI_Datatype strided;
  MPI_Type_vector(kMiB / 16, 8, 16, MPI_BYTE, &strided);
  MPI_Type_commit(&strided);
  for (int round = 0; round < 4; ++round) {
    char* out = on_device(kMiB, rank + round);
    char* in = on_device(kMiB, -1);
    shift(out, in, 1, strided);
    shift(out, in, kMiB, MPI_BYTE);
    expect(in, kMiB, previous + round);
    if (round == rank || round >= 2) gpu_reset();
  }
  MPI_Type_free(&strided);
}

int main(int argc, char** argv) {
  const struct Case cases[] = {
      CASE(memory_from_before_init),
      CASE(every_kind),
      CASE(one_type_over_managed_and_host_memory),
      CASE(a_remapped_reservation),
      CASE(more_than_the_staging_buffer_holds),
      CASE(truncation),
      CASE(freeing_gives_the_memory_back),
      CASE(resets),
  };
  gpu_start();
  from_before_init = gpu_allocate(kDevice, kMiB);
  char* outlives_mpi = gpu_allocate(kDevice, kMiB);
  const int error = run_cases(argc, argv, MPI_THREAD_SINGLE, cases, LENGTH(cases));
  if (argc > 1 && strcmp(argv[argc - 1], "resets") != 0) gpu_free(kDevice, outlives_mpi);
  return error;
}
