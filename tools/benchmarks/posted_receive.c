// What a posted receive costs a rank that computes. Two ranks do the same work with and without
// one, in turns. For each pair of turns rank 0 prints six numbers, first without the receive and
// then with it: the work's seconds, and the wake-ups and processor seconds of the other threads.

#define _GNU_SOURCE
#include <mpi.h>
#include <stdio.h>
#include <sys/resource.h>
#include <time.h>

enum { kPairs = 10, kSteps = 10 * 1000 * 1000 };  // The steps take about 20 ms.

struct Usage {
  double seconds;
  long wake_ups;
  double others_seconds;
};

static double read_clock(clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

// Each wake-up of a thread ends in a voluntary context switch.
static struct Usage usage_so_far(void) {
  struct rusage process;
  struct rusage thread;
  getrusage(RUSAGE_SELF, &process);
  getrusage(RUSAGE_THREAD, &thread);
  const double own_seconds = read_clock(CLOCK_THREAD_CPUTIME_ID);
  const double all_seconds = read_clock(CLOCK_PROCESS_CPUTIME_ID);
  return (struct Usage){read_clock(CLOCK_MONOTONIC), process.ru_nvcsw - thread.ru_nvcsw,
                        all_seconds - own_seconds};
}

static struct Usage work(int other, int with_receive) {
  static volatile double result = 1;
  MPI_Request request = MPI_REQUEST_NULL;
  if (with_receive) MPI_Irecv(NULL, 0, MPI_BYTE, other, 0, MPI_COMM_WORLD, &request);
  MPI_Barrier(MPI_COMM_WORLD);
  const struct Usage before = usage_so_far();
  double value = result;
  for (int step = 0; step < kSteps; ++step) value = value * 0.999 + 1;
  result = value;
  const struct Usage after = usage_so_far();
  MPI_Barrier(MPI_COMM_WORLD);
  if (with_receive) MPI_Send(NULL, 0, MPI_BYTE, other, 0, MPI_COMM_WORLD);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  return (struct Usage){after.seconds - before.seconds, after.wake_ups - before.wake_ups,
                        after.others_seconds - before.others_seconds};
}

int main(int argc, char** argv) {
  int rank = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (int pair = 0; pair < kPairs; ++pair) {
    struct Usage turns[2];
    for (int turn = 0; turn < 2; ++turn) {
      const int with_receive = (pair + turn) % 2;  // Each comes first equally often.
      turns[with_receive] = work(1 - rank, with_receive);
    }
    for (int turn = 0; turn < 2 && rank == 0; ++turn) {
      printf("%.9f %ld %.9f%c", turns[turn].seconds, turns[turn].wake_ups,
             turns[turn].others_seconds, turn ? '\n' : ' ');
    }
  }
  // The statistics then show whether Pinion carried the messages.
  MPI_Sendrecv_replace(&(int){0}, 1, MPI_INT, 1 - rank, 0, 1 - rank, 0, MPI_COMM_WORLD,
                       MPI_STATUS_IGNORE);
  return MPI_Finalize();
}
