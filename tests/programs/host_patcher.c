// Prints whether glibc's own munmap has been patched, as UCX and Open MPI do to see releases.

#define _GNU_SOURCE
#include <dlfcn.h>

#include "harness.h"

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  const char* code = dlsym(dlopen("libc.so.6", RTLD_NOW), "munmap");
  Dl_info libc;
  char original[8];
  CHECK(dladdr(code, &libc) != 0);
  FILE* file = fopen(libc.dli_fname, "rb");  // glibc's code lies at its own offset in the file.
  CHECK(file != NULL && fseek(file, code - (const char*)libc.dli_fbase, SEEK_SET) == 0);
  CHECK(fread(original, sizeof original, 1, file) == 1);
  fclose(file);
  puts(memcmp(code, original, sizeof original) == 0 ? "untouched" : "patched");
  return MPI_Finalize();
}
