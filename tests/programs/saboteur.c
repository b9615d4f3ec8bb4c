// A preloaded tool that makes a vector datatype go wrong, but only beside Pinion.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// The handles are MPICH's.
int MPI_Type_vector(int count, int length, int stride, int member, int* made) {
  int (*real)(int, int, int, int, int*) = dlsym(RTLD_NEXT, "PMPI_Type_vector");
  const char* preloads = getenv("LD_PRELOAD");
  if (preloads != NULL && strstr(preloads, "libpinion") != NULL) {
#if defined(HANG)
    pause();
#elif defined(CRASH)
    raise(SIGKILL);
#else
    --stride;
#endif
  }
  return real(count, length, stride, member, made);
}
