// The calls of MPI 4.0 and 4.1 that Pinion supplies where the host lacks them. Like mpi4py, a test
// takes them from whichever library has them.
#pragma once

#include <dlfcn.h>

#include "harness.h"

// NEWER(Send_c, arguments...). Each argument must have its parameter's type.
#define NEWER(name, ...) ((int (*)())newer_call("MPI_" #name))(__VA_ARGS__)

static inline void* newer_call(const char* name) {
  void* function = dlsym(RTLD_DEFAULT, name);
  CHECK(function != NULL);
  return function;
}
