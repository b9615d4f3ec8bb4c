// What a libpinion.so that was built on a newer glibc lacks on an older one. See
// tests/support/loaders.py.

#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

// NOLINTBEGIN(bugprone-reserved-identifier)
char __libc_single_threaded;
int _dl_find_object(void* address, void* result) { return -1; }
// NOLINTEND(bugprone-reserved-identifier)

int stat(const char* path, struct stat* status) {
  return syscall(SYS_newfstatat, AT_FDCWD, path, status, 0);
}

int fstat(int file, struct stat* status) { return syscall(SYS_fstat, file, status); }

int pthread_cond_clockwait(pthread_cond_t* condition, pthread_mutex_t* mutex, clockid_t clock,
                           const struct timespec* end) {
  const long long second = 1000000000;
  struct timespec given, real;
  clock_gettime(clock, &given);
  clock_gettime(CLOCK_REALTIME, &real);
  const long long time = (real.tv_sec + end->tv_sec - given.tv_sec) * second + real.tv_nsec +
                         end->tv_nsec - given.tv_nsec;
  return pthread_cond_timedwait(condition, mutex, &(struct timespec){time / second, time % second});
}
