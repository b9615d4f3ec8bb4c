// Two ranks send from, and receive into, memory that is reused or released between the messages.

#define _GNU_SOURCE
#include <malloc.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "harness.h"

enum { kSize = 256 << 10, kRounds = 10 };

// Sends `buffer` one way and then the other, each time with new contents.
static void there_and_back(char* buffer) {
  static int seed;
  for (int sender = 0; sender < 2; ++sender) {
    ++seed;
    if (rank == sender) {
      fill(buffer, kSize, seed);
      MPI_Send(buffer, kSize, MPI_BYTE, next, 0, WORLD);
    } else {
      MPI_Recv(buffer, kSize, MPI_BYTE, next, 0, WORLD, MPI_STATUS_IGNORE);
      CHECK(holds(buffer, kSize, seed));
    }
  }
}

static char* map(void* at, int flags) {
  char* start = mmap(at, kSize, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | flags, -1, 0);
  CHECK(start != MAP_FAILED && (at == NULL || start == at));
  return start;
}

static void reused_buffer(void) {
  char* buffer = malloc(kSize);
  for (int round = 0; round < kRounds; ++round) there_and_back(buffer);
  free(buffer);
}

static void alloc_mem_loop(void) {
  for (int round = 0; round < kRounds; ++round) {
    char* buffer = NULL;
    char* never_sent = NULL;
    MPI_Alloc_mem(kSize, MPI_INFO_NULL, &buffer);
    MPI_Alloc_mem((MPI_Aint)2 * kSize, MPI_INFO_NULL, &never_sent);
    there_and_back(buffer);
    MPI_Free_mem(never_sent);
    MPI_Free_mem(buffer);
  }
}

// The block's pages stay with malloc.
static void malloc_loop(void) {
  mallopt(M_MMAP_THRESHOLD, 16 * kSize);
  mallopt(M_TRIM_THRESHOLD, 64 * kSize);
  for (int round = 0; round < kRounds; ++round) {
    char* buffer = malloc(kSize);
    there_and_back(buffer);
    free(buffer);
  }
}

// glibc unmaps the block, by a call that passes no hook.
static void freed_mapped_block(void) {
  mallopt(M_MMAP_THRESHOLD, kSize / 2);
  for (int round = 0; round < 3; ++round) {
    char* buffer = malloc((size_t)64 * kSize);
    there_and_back(buffer);
    free(buffer);
  }
}

static void with_new_pages(void (*replace)(char*)) {
  char* buffer = map(NULL, MAP_PRIVATE);
  there_and_back(buffer);
  replace(buffer);
  there_and_back(buffer);
  munmap(buffer, kSize);
}

static void unmap_and_map(char* at) {
  munmap(at, kSize);
  map(at, MAP_PRIVATE);
}

static void unmap_raw_and_map(char* at) {
  syscall(SYS_munmap, at, kSize);
  map(at, MAP_PRIVATE);
}

static void map_over(char* at) { map(at, MAP_PRIVATE | MAP_FIXED); }

static void discard_one_page_raw(char* at) {
  syscall(SYS_madvise, at + kSize / 2, 1, MADV_DONTNEED);
}

// Raw, because the patch that UCX 1.13 puts on mremap loses the last argument.
static void remap_onto(char* at) {
  char* from = map(NULL, MAP_PRIVATE);
  CHECK(syscall(SYS_mremap, from, kSize, kSize, MREMAP_MAYMOVE | MREMAP_FIXED, at) == (long)at);
}

static void attach_over(char* at) {
  const int id = shmget(IPC_PRIVATE, kSize, 0600);
  CHECK(shmat(id, at, SHM_REMAP) == at);
  shmctl(id, IPC_RMID, NULL);
}

static void unmapped(void) { with_new_pages(unmap_and_map); }
static void unmapped_raw(void) { with_new_pages(unmap_raw_and_map); }
static void mapped_over(void) { with_new_pages(map_over); }
static void discarded_raw(void) { with_new_pages(discard_one_page_raw); }
static void remapped_onto(void) { with_new_pages(remap_onto); }
static void attached_over(void) { with_new_pages(attach_over); }

// No witness sees this one, so such memory must never be cached.
static void file_truncated(void) {
  const int file = memfd_create("buffer", 0);
  char* buffer = mmap(NULL, kSize, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  for (int round = 0; round < 2; ++round) {
    CHECK(ftruncate(file, 0) == 0 && ftruncate(file, kSize) == 0);
    there_and_back(buffer);
  }
  munmap(buffer, kSize);
  close(file);
}

static void read_only_source(void) {
  char* buffer = map(NULL, MAP_PRIVATE);
  if (rank == 0) {
    fill(buffer, kSize, 5);
    mprotect(buffer, kSize, PROT_READ);
    MPI_Send(buffer, kSize, MPI_BYTE, 1, 0, WORLD);
  } else {
    MPI_Recv(buffer, kSize, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
  }
  CHECK(holds(buffer, kSize, 5));
  munmap(buffer, kSize);
}

// mremap needs one mapping, so the part that is committed later must merge with the watched one.
static void grown_and_remapped(void) {
  const size_t twice = (size_t)2 * kSize;
  char* start = mmap(NULL, 2 * twice, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  char* buffer = start + kSize;
  for (int part = 0; part < 2; ++part) {
    mprotect(buffer + (size_t)part * kSize, kSize, PROT_READ | PROT_WRITE);
    if (part == 0) there_and_back(buffer);
    if (part == 1) memset(buffer + kSize, 1, kSize);
  }
  buffer = mremap(buffer, twice, 8 * twice, MREMAP_MAYMOVE);
  CHECK(buffer != MAP_FAILED);
  there_and_back(buffer);
}

static void alloc_mem_contract(void) {
  MPI_Info hints;
  char* block = NULL;
  MPI_Info_create(&hints);
  MPI_Info_set(hints, "mpi_minimum_memory_alignment", "65536");
  MPI_Alloc_mem(10, hints, &block);
  MPI_Info_free(&hints);
  CHECK((uintptr_t)block % 65536 == 0);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  CHECK(MPI_Free_mem(block) == MPI_SUCCESS);
  CHECK(class_of(MPI_Free_mem(block)) == MPI_ERR_BASE);
  CHECK(class_of(MPI_Free_mem(&rank)) == MPI_ERR_BASE);
  CHECK(class_of(MPI_Alloc_mem(INTPTR_MAX, MPI_INFO_NULL, &block)) == MPI_ERR_NO_MEM);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

int main(int argc, char** argv) {
  const struct Case cases[] = {
      CASE(reused_buffer),      CASE(alloc_mem_loop),     CASE(malloc_loop),
      CASE(freed_mapped_block), CASE(unmapped),           CASE(unmapped_raw),
      CASE(mapped_over),        CASE(discarded_raw),      CASE(remapped_onto),
      CASE(attached_over),      CASE(file_truncated),     CASE(read_only_source),
      CASE(grown_and_remapped), CASE(alloc_mem_contract),
  };
  return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, LENGTH(cases));
}
