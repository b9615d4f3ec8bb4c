// With LIBRARY, a libibverbs and a CUDA runtime whose functions return a number that tells which
// copy and which version they are: ID, plus 10 for IBVERBS_1.0, 11 for 1.1 and 20 for 2.0. It has
// the first two as libibverbs has, or with FUTURE a third as the default. With TOOL, an unversioned
// preload that takes those calls. Otherwise a module for open_modules.c that makes them.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

#if defined(LIBRARY)
#define VERSION(name, number, version)              \
  long name##number(void) { return ID + (number); } \
  __asm__(".symver " #name #number ", " #name version);
#ifdef FUTURE
#define DEFINE(name)                \
  VERSION(name, 10, "@IBVERBS_1.0") \
  VERSION(name, 11, "@IBVERBS_1.1") VERSION(name, 20, "@@IBVERBS_2.0")
#else
#define DEFINE(name) VERSION(name, 10, "@IBVERBS_1.0") VERSION(name, 11, "@@IBVERBS_1.1")
#endif
DEFINE(ibv_reg_mr)
DEFINE(ibv_dereg_mr)
DEFINE(cudaFree)

#elif defined(TOOL)
long ibv_reg_mr(void) { return ID; }
long ibv_dereg_mr(void) { return ID; }
long cudaFree(void) { return ID; }

#else
long ibv_reg_mr(void* domain, void* start, size_t size, int access);
int ibv_dereg_mr(void* region);
int cudaFree(void* address);

int tail_call(void) { return 0; }

void report(void* own_handle) {
  long region[8] = {0};
  printf("%ld %d %d\n", ibv_reg_mr(NULL, NULL, 0, 0), ibv_dereg_mr(region), cudaFree(NULL));
}
#endif
