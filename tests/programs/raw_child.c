// A child that runs no pthread_atfork handler, as one of _Fork or clone, and so keeps a copy of
// Pinion's userfaultfd. Two ranks on verbs.

#define _GNU_SOURCE
#include <linux/userfaultfd.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "watches.h"

static int gate[2];
static pid_t waiting_child;
static char* moved;
static char* programs_own;

static pid_t start_child(int (*body)(void*), void* argument) {
  static _Alignas(16) char stack[1 << 16];
  const pid_t child = clone(body, stack + sizeof stack, SIGCHLD, argument);
  CHECK(child > 0);
  return child;
}

static int succeeds(pid_t child) {
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

static int move_buffer(void* buffer) {
  return mremap(buffer, kLarge, kLarge, MREMAP_MAYMOVE | MREMAP_FIXED, mapped(kLarge)) ==
         MAP_FAILED;
}

static int wait_at_gate(void* unused) {
  char byte = 0;
  close(gate[1]);
  return (int)read(gate[0], &byte, 1);
}

static void a_childs_mremap_leaves_the_parents_watch(void) {
  char* buffer = mapped_and_sent();
  CHECK(watched_mappings(buffer) == 1);
  CHECK(succeeds(start_child(move_buffer, buffer)));
  CHECK(watched_mappings(buffer) == 1);
}

static char* watched_by_the_program(void) {
  char* pages = mapped(kLarge);
  const int events = (int)syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY);
  struct uffdio_api api = {.api = UFFD_API};
  struct uffdio_register request = {{(uintptr_t)pages, kLarge}, UFFDIO_REGISTER_MODE_WP};
  CHECK(ioctl(events, UFFDIO_API, &api) == 0 && ioctl(events, UFFDIO_REGISTER, &request) == 0);
  return pages;
}

// The rest of it is in main. One watch moves where no hook sees it, and one is not Pinion's.
static void a_child_outlives_mpi(void) {
  char* buffer = mapped_and_sent();
  moved = mapped(kLarge);
  CHECK(syscall(SYS_mremap, buffer, (long)kLarge, (long)kLarge, (long)MREMAP_MAYMOVE | MREMAP_FIXED,
                moved) == (long)moved);
  programs_own = watched_by_the_program();
  CHECK(watched_mappings(moved) == 1 && pipe(gate) == 0);
  waiting_child = start_child(wait_at_gate, NULL);
}

int main(int argc, char** argv) {
  const struct Case cases[] = {CASE(a_childs_mremap_leaves_the_parents_watch),
                               CASE(a_child_outlives_mpi)};
  const int error = run_cases(argc, argv, MPI_THREAD_SINGLE, cases, LENGTH(cases));
  if (waiting_child == 0) return error;
  CHECK(watched_mappings(programs_own) == 1 && watched_mappings(NULL) == 1);
  CHECK(munmap(moved, kLarge) == 0 && close(gate[1]) == 0 && succeeds(waiting_child));
  return error;
}
