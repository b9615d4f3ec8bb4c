// Prints the nanoseconds that a cache line takes from one of the first two cores to the other. On a
// virtual machine this changes as the host moves the cores, and every latency changes with it.

#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>

enum { kRounds = 100000 };

static _Alignas(128) atomic_int turn;
static cpu_set_t allowed;

// Pins the caller to the `side`th allowed core, and plays that side.
static void* play(void* side_pointer) {
  const int side = *(const int*)side_pointer;
  for (int cpu = 0, seen = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed) || seen++ != side) continue;
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    sched_setaffinity(0, sizeof one, &one);
  }
  for (int step = side; step < 2 * kRounds; step += 2) {
    while (atomic_load_explicit(&turn, memory_order_acquire) != step) {
    }
    atomic_store_explicit(&turn, step + 1, memory_order_release);
  }
  return NULL;
}

static double nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

int main(void) {
  static int sides[2] = {0, 1};
  pthread_t other;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0 || CPU_COUNT(&allowed) < 2 ||
      pthread_create(&other, NULL, play, &sides[1]) != 0) {
    fprintf(stderr, "the benchmark needs two cores\n");
    return 1;
  }
  const double start = nanoseconds();
  play(&sides[0]);
  printf("%.0f\n", (nanoseconds() - start) / (2.0 * kRounds));
  return pthread_join(other, NULL);
}
