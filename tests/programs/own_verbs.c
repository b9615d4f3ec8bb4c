// Registers through every entry point of libibverbs, as an MPI's plugin might. Needs a device.

#include <errno.h>
#include <infiniband/verbs.h>
#include <sys/mman.h>

#include "harness.h"

enum { kSize = 64 << 10 };

static struct ibv_pd* open_domain(void) {
  return ibv_alloc_pd(ibv_open_device(ibv_get_device_list(NULL)[0]));
}

static void entry_points(void) {
  struct ibv_pd* domain = open_domain();
  char* buffer = aligned_alloc(kSize, kSize);
  const uintptr_t iova = (uintptr_t)buffer;
  struct ibv_mr* regions[] = {(ibv_reg_mr)(domain, buffer, kSize, 0),
                              (ibv_reg_mr_iova)(domain, buffer, kSize - 1, iova, 0),
                              ibv_reg_mr_iova2(domain, buffer, kSize - 2, iova, 0)};
  CHECK(!(ibv_reg_mr)(domain, (void*)kSize, kSize - 3, 0));
  printf("errno %d\n", errno);
  CHECK(!ibv_reg_dmabuf_mr(domain, 0, kSize - 4, 0, -1, 0));
  ibv_rereg_mr(regions[0], IBV_REREG_MR_CHANGE_TRANSLATION, NULL, buffer, kSize - 5, 0);
  for (int i = 0; i < LENGTH(regions); ++i) CHECK(regions[i] && ibv_dereg_mr(regions[i]) == 0);
}

static void* map_at(void* place) {
  return mmap(place, kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void first_owner(void* buffer) { munmap(buffer, kSize); }

// As UCX does, it deregisters only when the address has had another owner.
static void late_deregistration(void) {
  struct ibv_pd* domain = open_domain();
  void* buffer = map_at(NULL);
  struct ibv_mr* region = (ibv_reg_mr)(domain, buffer, kSize, 0);
  first_owner(buffer);
  CHECK(map_at(buffer) == buffer && munmap(buffer, kSize) == 0);
  CHECK(region && ibv_dereg_mr(region) == 0);
}

int main(int argc, char** argv) {
  const struct Case cases[] = {CASE(entry_points), CASE(late_deregistration)};
  return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, LENGTH(cases));
}
