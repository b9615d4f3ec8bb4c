// The random numbers of a step, and the report that names the step when the program fails.
#pragma once

#include <signal.h>
#include <stdint.h>
#include <time.h>

#include "../harness.h"

#define REQUIRE(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))

enum { kMostRanks = 8, kTagsOfAStep = 2 };
// MPICH 5 and MVAPICH match a message to self with one of a nonblocking collective that has the
// same tag. Those tags count up from a small number.
enum { kFirstTag = 32000 };

static unsigned long long seed;
static int round_number, step_number;
static uint64_t shared_state, own_state;
static char position[160];     // "rank 1: seed 5, round 2, step 17 (collective)"
static unsigned step_seconds;  // A step that takes longer has hung.
static int is_logging;

static uint64_t mix(uint64_t first, uint64_t second) {
  uint64_t bits = (first ^ (first >> 31)) * 0xbf58476d1ce4e5b9U + second + 1;
  bits = (bits ^ (bits >> 29)) * 0x94d049bb133111ebU;
  return bits ^ (bits >> 32);
}

// The same on all ranks that have drawn equally often in this step.
static uint64_t draw_key(void) { return shared_state = mix(shared_state, 0); }
static int draw(int limit) { return (int)(draw_key() % (uint64_t)limit); }
static int one_in(int odds) { return draw(odds) == 0; }

// For a choice that no other rank needs to know. How often a rank has drawn can depend on timing.
static int draw_own(int limit) { return (int)((own_state = mix(own_state, 0)) % (uint64_t)limit); }

// No other step of the round uses it. `which` is less than kTagsOfAStep.
static int tag_of_step(int which) { return kFirstTag + step_number * kTagsOfAStep + which; }

// Each step has random numbers of its own, so a rank that takes no part need not draw them.
static void begin_step(int number) {
  step_number = number;
  shared_state = mix(mix(mix(0, seed), round_number), number);
  own_state = mix(shared_state, rank + 1);
  alarm(step_seconds);
}

// Says what the step does, in the log and in a report.
static void name_step(const char* name) {
  snprintf(position, sizeof position, "rank %d: seed %llu, round %d, step %d (%s)", rank, seed,
           round_number, step_number, name);
  if (is_logging) fprintf(stderr, "%s\n", position);
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

// Mostly for microseconds, and seldom for milliseconds.
static void compute(void) {
  const double end = now() + 1e-6 * draw_own(draw_own(16) == 0 ? 3000 : 1 << draw_own(9));
  while (now() < end) {
  }
}

static _Noreturn void fail(const char* file, int line, const char* what) {
  fprintf(stderr, "%s: %s:%d: failed: %s\n", position, file, line, what);
  usleep(200000);  // Or MPICH's launcher may drop that line.
  _exit(3);
}

static void fail_with_error(int error) {
  char text[MPI_MAX_ERROR_STRING] = "";
  int length = 0;
  MPI_Error_string(error, text, &length);
  fail(__FILE__, __LINE__, text);
}

static void on_comm_error(MPI_Comm* comm, int* error, ...) { fail_with_error(*error); }
static void on_window_error(MPI_Win* window, int* error, ...) { fail_with_error(*error); }

static struct sigaction earlier_actions[NSIG];

static void on_signal(int number) {
  char line[sizeof position + 32];
  const char* what = number == SIGALRM ? ": does not end\n" : ": crashed\n";
  const char* end = stpcpy(stpcpy(line, position), what);
  if (write(STDERR_FILENO, line, end - line) < 0) _exit(3);
  if (number == SIGALRM) {
    sleep(2);  // The other ranks say where they are, too.
    _exit(3);
  }
  sigaction(number, &earlier_actions[number], NULL);  // The host's may print a backtrace.
  raise(number);
}

// After MPI_Init. An MPI error, a crash and a hang then all name the step.
static void report_failures(void) {
  const int numbers[] = {SIGALRM, SIGSEGV, SIGBUS, SIGABRT, SIGFPE};
  const struct sigaction action = {.sa_handler = on_signal};
  for (int i = 0; i < LENGTH(numbers); ++i) {
    sigaction(numbers[i], &action, &earlier_actions[numbers[i]]);
  }
  MPI_Errhandler handler;
  MPI_Comm_create_errhandler(on_comm_error, &handler);
  MPI_Comm_set_errhandler(WORLD, handler);
  MPI_Comm_set_errhandler(MPI_COMM_SELF, handler);
  MPI_Errhandler_free(&handler);
}
