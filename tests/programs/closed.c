// What other users could use to get at a rank's memory. Two ranks.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdarg.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "harness.h"

static int opened_by_pinion;
static int segment_mode = -1;

static int is_pinion(const void* caller) {
  Dl_info object;
  return dladdr(caller, &object) != 0 && strstr(object.dli_fname, "libpinion") != NULL;
}

// These two come before glibc's.

int prctl(int option, ...) {
  va_list rest;
  va_start(rest, option);
  unsigned long words[4];
  for (int i = 0; i < 4; ++i) words[i] = va_arg(rest, unsigned long);
  va_end(rest);
  opened_by_pinion |= (option == PR_SET_PTRACER || option == PR_SET_DUMPABLE) &&
                      is_pinion(__builtin_return_address(0));
  return (int)syscall(SYS_prctl, option, words[0], words[1], words[2], words[3]);
}

int ftruncate(int file, off_t size) {
  struct stat status;
  if (is_pinion(__builtin_return_address(0)) && fstat(file, &status) == 0) {
    segment_mode = status.st_nlink == 0 ? (int)(status.st_mode & 0777) : 0777;
  }
  return (int)syscall(SYS_ftruncate, file, size);
}

static void the_segment_is_nameless_and_private_and_tracing_stays_shut(void) {
  static char buffer[1 << 20];
  MPI_Sendrecv_replace(buffer, sizeof buffer, MPI_BYTE, next, 0, previous, 0, WORLD,
                       MPI_STATUS_IGNORE);
  CHECK(segment_mode == 0600 && !opened_by_pinion);
}

int main(int argc, char** argv) {
  const struct Case cases[] = {CASE(the_segment_is_nameless_and_private_and_tracing_stays_shut)};
  return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, LENGTH(cases));
}
