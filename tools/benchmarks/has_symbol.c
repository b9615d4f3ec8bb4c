// Prints those of its arguments that the MPI library, or one that it loads, exports.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  for (int i = 1; i < argc; ++i) {
    if (dlsym(RTLD_DEFAULT, argv[i]) != NULL) puts(argv[i]);
  }
  return MPI_Finalize();
}
