// A library with a few MPI symbols, each of which returns a number that tells whose it is: ID for
// MPI_X, and ID + 1 for PMPI_X. Pinion passes a call to its host by the PMPI_ name, so that shows.
//
// By itself it is a serial stand-in. PROFILED adds the PMPI_ names, and FAMILY the mark of MPICH's
// family, in a version that Pinion does not know. TOOL makes it a profiler, which adds ID to what
// the next definition returns.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>

#ifndef ID
#define ID 0
#endif

#if defined(TOOL)
#define DEFINE(name)                                \
  int MPI_##name(void) {                            \
    int (*next)(void) = dlsym(RTLD_NEXT, __func__); \
    return ID + (next ? next() : 0);                \
  }
#elif defined(PROFILED)
#define DEFINE(name)                  \
  int MPI_##name(void) { return ID; } \
  int PMPI_##name(void) { return ID + 1; }
#else
#define DEFINE(name) \
  int MPI_##name(void) { return ID; }
#endif

DEFINE(Init)
DEFINE(Barrier)
DEFINE(Win_wait)

#ifdef FAMILY
DEFINE(File_sync)
int MPIR_Dup_fn(void) { return 0; }
int PMPI_Initialized(int* flag) { return *flag = 1, 0; }
#endif
