// MPI_Alloc_mem and MPI_Free_mem. Two ranks.

#define _GNU_SOURCE
#include <pthread.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "harness.h"

enum { kMiB = 1 << 20 };

static char* allocate(MPI_Aint size, MPI_Info hints) {
  char* block = NULL;
  CHECK(MPI_Alloc_mem(size, hints, &block) == MPI_SUCCESS && block != NULL);
  return block;
}

static void from_nothing_to_gibibytes(void) {
  MPI_Free_mem(allocate(0, MPI_INFO_NULL));
  for (MPI_Aint size = 1; size < 7LL << 30; size = 5 * size + 1) {
    char* block = allocate(size, MPI_INFO_NULL);
    block[0] = block[size - 1] = 1;
    CHECK(MPI_Free_mem(block) == MPI_SUCCESS);
  }
}

static void alignment_hint(void) {
  MPI_Info hints;
  MPI_Info_create(&hints);
  for (long alignment = 8; alignment <= 32L * kMiB; alignment *= 8) {
    char text[32];
    snprintf(text, sizeof text, "%ld", alignment);
    MPI_Info_set(hints, "mpi_minimum_memory_alignment", text);
    char* first = allocate(10, hints);
    char* second = allocate(3 * alignment / 2, hints);
    CHECK(((uintptr_t)first | (uintptr_t)second) % alignment == 0);
    MPI_Free_mem(first);
    MPI_Free_mem(second);
  }
  MPI_Info_free(&hints);
}

static void misuse_is_an_error(void) {
  char* block = allocate(100, MPI_INFO_NULL);
  char* foreign = malloc(100);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  CHECK(class_of(MPI_Free_mem(block + 64)) == MPI_ERR_BASE);
  CHECK(MPI_Free_mem(block) == MPI_SUCCESS);
  CHECK(class_of(MPI_Free_mem(block)) == MPI_ERR_BASE);
  CHECK(class_of(MPI_Free_mem(foreign)) == MPI_ERR_BASE);
  CHECK(class_of(MPI_Alloc_mem(INTPTR_MAX, MPI_INFO_NULL, &block)) == MPI_ERR_NO_MEM);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
  free(foreign);
}

static long page_faults(void) {
  struct rusage usage;
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_minflt;
}

static void a_loop_takes_no_new_faults(void) {
  enum { kWarmUp = 5, kRounds = 50 };
  long before = 0;
  for (int round = -kWarmUp; round < kRounds; ++round) {
    if (round == 0) before = page_faults();
    char* buffer = allocate(kMiB, MPI_INFO_NULL);
    there_and_back(buffer, kMiB);
    MPI_Free_mem(buffer);
  }
  CHECK(page_faults() - before < kRounds);  // A fresh buffer would take hundreds a round.
}

enum { kBlocks = 24, kEach = 16 * kMiB };  // One and a half times the cap.

static int blocks_mapped_after_their_free(void) {
  char* blocks[kBlocks];
  int still_mapped = 0;
  for (int i = 0; i < kBlocks; ++i) blocks[i] = allocate(kEach, MPI_INFO_NULL);
  for (int i = 0; i < kBlocks; ++i) MPI_Free_mem(blocks[i]);
  for (int i = 0; i < kBlocks; ++i) still_mapped += msync(blocks[i], kEach, MS_ASYNC) == 0;
  return still_mapped;
}

static void idle_memory_goes_back(void) { CHECK(blocks_mapped_after_their_free() == 16); }

// For a comparison between allocators. A block of either must then be able to carry a message.
static void print_what_stays_mapped(void) {
  const int still_mapped = blocks_mapped_after_their_free();
  if (rank == 0) printf("still mapped: %d\n", still_mapped);
  char* block = allocate(kEach, MPI_INFO_NULL);
  there_and_back(block, kEach);
  CHECK(MPI_Free_mem(block) == MPI_SUCCESS);
}

static void* allocate_and_check(void* seed) {
  for (int round = 0; round < 20000; ++round) {
    const int size = 1 + rand_r(seed) % 300;
    const int contents = rand_r(seed);
    char* block = allocate(size, MPI_INFO_NULL);
    fill(block, size, contents);
    CHECK(holds(block, size, contents) && MPI_Free_mem(block) == MPI_SUCCESS);
  }
  return NULL;
}

// Although the thread level is MPI_THREAD_SINGLE.
static void from_several_threads(void) {
  pthread_t threads[4];
  unsigned seeds[4] = {1, 2, 3, 4};
  for (int i = 0; i < 4; ++i) pthread_create(&threads[i], NULL, allocate_and_check, &seeds[i]);
  for (int i = 0; i < 4; ++i) pthread_join(threads[i], NULL);
}

static void as_a_window(void) {
  for (int round = 0; round < 2; ++round) {
    char* memory = allocate(kMiB, MPI_INFO_NULL);
    char* out = filled(kMiB, rank + round);
    MPI_Win window;
    MPI_Win_create(memory, kMiB, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_fence(0, window);
    MPI_Put(out, kMiB, MPI_BYTE, next, 0, kMiB, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    CHECK(holds(memory, kMiB, previous + round));
    MPI_Win_free(&window);
    MPI_Free_mem(memory);
    free(out);
  }
}

int main(int argc, char** argv) {
  const struct Case cases[] = {
      CASE(from_nothing_to_gibibytes),  CASE(alignment_hint),        CASE(misuse_is_an_error),
      CASE(a_loop_takes_no_new_faults), CASE(idle_memory_goes_back), CASE(print_what_stays_mapped),
      CASE(from_several_threads),       CASE(as_a_window),
  };
  return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, LENGTH(cases));
}
