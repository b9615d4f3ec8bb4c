// A PMPI tool: counts the program's calls of MPI_Send, and prints the count at the end.
//
// With FIND_IN and FIND_NAME it looks the next definition up by dlsym, in place of calling it.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>

static int sends;

#ifdef FIND_IN
static inline void* mpi_handle(void) {
  Dl_info mpi;
  return dladdr(PMPI_Comm_rank, &mpi) != 0 ? dlopen(mpi.dli_fname, RTLD_LAZY) : NULL;
}
#endif

int MPI_Send(const void* data, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm) {
  static __typeof__(&MPI_Send) next;
#ifdef FIND_IN
  if (next == NULL) next = dlsym(FIND_IN, FIND_NAME);
#else
  next = PMPI_Send;
#endif
  ++sends;
  return next(data, count, type, to, tag, comm);
}

int MPI_Finalize(void) {
  printf("profiler: %d sends\n", sends);
  return PMPI_Finalize();
}
