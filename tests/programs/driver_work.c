// How many copies and waits messages take, on the CUDA driver's double.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>

#include "device_buffers.h"
#include "driver_counts.h"

enum { kMiB = 1 << 20 };

static void a_halo_is_queued_at_once(void) {
  enum { kFaces = 26, kSize = 256 << 10 };
  char* out = on_device((size_t)kFaces * kSize, rank);
  char* in = on_device((size_t)kFaces * kSize, -1);
  MPI_Request requests[2 * kFaces];
  const unsigned long waited = waits(), queued = work_queued();
  for (long i = 0; i < kFaces; ++i)
    MPI_Irecv(in + i * kSize, kSize, MPI_BYTE, previous, 0, WORLD, &requests[i]);
  for (long i = 0; i < kFaces; ++i)
    MPI_Isend(out + i * kSize, kSize, MPI_BYTE, next, 0, WORLD, &requests[kFaces + i]);
  MPI_Waitall(2 * kFaces, requests, MPI_STATUSES_IGNORE);
  CHECK(waits() == waited && work_queued() - queued == 2L * kFaces);
  expect_and_free(in, (size_t)kFaces * kSize, previous);
}

// With the receive posted first, and last.
static void a_small_message_is_one_copy_at_each_end(void) {
  enum { kSize = 16 << 10 };
  char* buffer = on_device(kSize, rank);
  for (int late = 0; late < 2; ++late) {
    MPI_Request request = MPI_REQUEST_NULL;
    const unsigned long waited = waits(), queued = work_queued();
    if (rank == 1 && !late) MPI_Irecv(buffer, kSize, MPI_BYTE, 0, 0, WORLD, &request);
    MPI_Barrier(WORLD);
    if (rank == 0) MPI_Send(buffer, kSize, MPI_BYTE, 1, 0, WORLD);
    MPI_Barrier(WORLD);
    if (rank == 1 && late) MPI_Irecv(buffer, kSize, MPI_BYTE, 0, 0, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(waits() == waited && work_queued() - queued == 1 &&
          fake_cuda_calls("cuMemHostRegister") > 0);
  }
  expect_and_free(buffer, kSize, 0);
}

static void large_collectives_stay_on_the_device(void) {
  char* out = on_device((size_t)ranks * kMiB, rank);
  char* in = on_device((size_t)ranks * kMiB, -1);
  const unsigned long copies = host_copies();
  MPI_Alltoall(out, kMiB, MPI_BYTE, in, kMiB, MPI_BYTE, WORLD);
  MPI_Allgather(out, kMiB, MPI_BYTE, in, kMiB, MPI_BYTE, WORLD);
  MPI_Allreduce(out, in, kMiB / 8, MPI_LONG_LONG, MPI_BOR, WORLD);
  MPI_Bcast(out, kMiB, MPI_BYTE, 0, WORLD);
  CHECK(host_copies() == copies);
  expect_and_free(out, kMiB, 0);
}

// The frees pass no hook, and the next allocation tends to get the same address.
static void a_freed_buffer_is_never_used_again(void) {
  void* last = NULL;
  int reused = 0;
  setenv("UNSEEN_FREES", "1", 1);
  for (int round = 0; round < 20; ++round) {
    char* buffer = on_device(200, round + rank);
    if (rank == 0) MPI_Send(buffer, 200, MPI_BYTE, 1, 0, WORLD);
    if (rank == 1) MPI_Recv(buffer, 200, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    expect_and_free(buffer, 200, round);
    reused += buffer == last;
    last = buffer;
  }
  CHECK(reused > 0);
}

static int yes(void) { return 1; }

// Makes the host MPI's own MPIX_Query_cuda_support say yes, by its entry in the symbol table.
static void make_the_host_claim_cuda(void) {
  Dl_info host;
  ElfW(Sym)* symbol = NULL;
  CHECK(dladdr(dlsym(RTLD_DEFAULT, "MPI_Wtick"), &host));
  struct link_map* object = NULL;
  CHECK(dlinfo(dlopen(host.dli_fname, RTLD_LAZY | RTLD_NOLOAD), RTLD_DI_LINKMAP, &object) == 0);
  const char* names = NULL;
  for (const ElfW(Dyn)* entry = object->l_ld; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == DT_SYMTAB) symbol = (ElfW(Sym)*)entry->d_un.d_ptr;
    if (entry->d_tag == DT_STRTAB) names = (const char*)entry->d_un.d_ptr;
  }
  CHECK(symbol && names);
  while (strcmp(names + symbol->st_name, "MPIX_Query_cuda_support") != 0) ++symbol;
  char* page = (char*)&symbol->st_value - (size_t)&symbol->st_value % getpagesize();
  CHECK(mprotect(page, getpagesize(), PROT_READ | PROT_WRITE | PROT_EXEC) == 0);
  symbol->st_value = (size_t)yes - object->l_addr;
  char* is_enabled = dlsym(RTLD_DEFAULT, "opal_cuda_support");  // conda-forge's settings clear it.
  if (is_enabled) *is_enabled = 1;
}

// The CPU can touch managed memory, so any host can be given it. Each memset is still pending.
static void a_host_that_claims_cuda_gets_the_pointer(void) {
  enum { kSize = 100000 };
  make_the_host_claim_cuda();
  MPI_Comm comm = hosts_world();
  char* out = gpu_allocate(kManaged, kSize);
  char* in = gpu_allocate(kManaged, kSize);
  MPI_Request requests[2];
  const unsigned long queued = work_queued() + host_copies();
  gpu_memset_async(out, 1 + rank, kSize);
  MPI_Sendrecv(out, kSize, MPI_BYTE, next, 0, in, kSize, MPI_BYTE, previous, 0, comm,
               MPI_STATUS_IGNORE);
  CHECK(in[kSize - 1] == 1 + previous);
  gpu_memset_async(out, 2, kSize);
  MPI_Allreduce(out, in, kSize, MPI_UNSIGNED_CHAR, MPI_SUM, comm);
  CHECK(in[kSize - 1] == 2 * ranks);
  gpu_memset_async(in, 9 + rank, kSize);
  MPI_Ibcast(in, kSize, MPI_BYTE, 0, comm, requests);
  MPI_Wait(requests, MPI_STATUS_IGNORE);
  CHECK(in[kSize - 1] == 9);
  MPI_Send_init(out, kSize, MPI_BYTE, next, 0, comm, &requests[0]);
  MPI_Recv_init(in, kSize, MPI_BYTE, previous, 0, comm, &requests[1]);
  for (int round = 20; round < 23; ++round) {
    gpu_memset_async(out, round, kSize);
    MPI_Startall(2, requests);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    CHECK(in[kSize - 1] == round);
  }
  for (int i = 0; i < 2; ++i) MPI_Request_free(&requests[i]);
  CHECK((work_queued() + host_copies() == queued) == !getenv("PINION_CUDA_FORWARD"));
}

int main(int argc, char** argv) {
  const struct Case cases[] = {
      CASE(a_halo_is_queued_at_once),
      CASE(a_small_message_is_one_copy_at_each_end),
      CASE(large_collectives_stay_on_the_device),
      CASE(a_freed_buffer_is_never_used_again),
      CASE(a_host_that_claims_cuda_gets_the_pointer),
  };
  gpu_start();
  return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, LENGTH(cases));
}
