// A module that reaches mock_mpi.c in each way, and prints what it got; -1 stands for nothing.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

int MPI_Init(void);
int MPI_Barrier(void);
int MPI_Win_wait(void);
__attribute__((weak)) int MPI_File_sync(void);

static int (*const volatile in_table)(void) = MPI_Win_wait;

// A jump, which leaves no return address of this module's.
int tail_call(void) { return MPI_Barrier(); }

#ifdef CONSTRUCTOR
__attribute__((constructor)) static void start(void) { printf("constructor %d\n", MPI_Init()); }
#endif

static int by_name(void* handle, const char* version) {
  dlopen("/no/such/file", RTLD_NOW);  // Leaves an error, which a look-up must replace or clear.
  int (*function)(void) =
      version ? dlvsym(handle, "MPI_Barrier", version) : dlsym(handle, "MPI_Barrier");
  if ((dlerror() == NULL) != (function != NULL)) puts("dlerror disagrees");
  return function ? function() : -1;
}

void report(void* own_handle) {
  printf("table %d, weak %d, ", in_table(), MPI_File_sync ? MPI_File_sync() : -1);
  printf("default %d, next %d, ", by_name(RTLD_DEFAULT, NULL), by_name(RTLD_NEXT, NULL));
  printf("program %d, ", by_name(dlopen(NULL, RTLD_NOW), NULL));
  printf("handle %d, version %d\n", by_name(own_handle, NULL), by_name(own_handle, "MOCK_1"));
}
