// A preload that stands before Pinion's madvise hook, and never calls it.

#include <stddef.h>
#include <sys/syscall.h>
#include <unistd.h>

int madvise(void* start, size_t size, int advice) {
  return syscall(SYS_madvise, start, size, advice);
}
