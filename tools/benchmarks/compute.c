// A program that allocates and computes, and sends nothing: it shows what an allocator costs. Rank
// 0 prints the seconds of each phase, and then its peak memory in MiB.

#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

enum { kSide = 192, kCells = kSide * kSide * kSide, kTableWords = 1 << 25 };

static volatile double result;

// Streams through two arrays of 54 MiB.
static void stencil(void) {
  const int plane = kSide * kSide;
  double* from = calloc(kCells, sizeof(double));
  double* to = calloc(kCells, sizeof(double));
  for (int i = 0; i < kCells; ++i) from[i] = i % 7;
  for (int sweep = 0; sweep < 150; ++sweep) {
    for (int i = plane; i < kCells - plane; ++i) {
      to[i] = (from[i - 1] + from[i + 1] + from[i - kSide] + from[i + kSide] + from[i - plane] +
               from[i + plane]) /
              6;
    }
    double* const last = to;
    to = from;
    from = last;
  }
  result = from[kCells / 2];
  free(from);
  free(to);
}

// Random places in 256 MiB, where the size of a page matters most.
static void table(void) {
  uint64_t* words = calloc(kTableWords, sizeof(uint64_t));
  uint64_t random = 1;
  for (long i = 0; i < 4L * kTableWords; ++i) {
    random = random * 6364136223846793005U + 1;
    words[(random >> 32) % kTableWords] += random;
  }
  result = (double)words[1];
  free(words);
}

// As NumPy and Fortran make them for an expression: 32 KiB to 8 MiB, each used once.
static void temporaries(void) {
  for (int round = 0; round < 2000; ++round) {
    const int count = (4096 << round % 9) + round;
    double* first = malloc(count * sizeof(double));
    double* second = malloc(count * sizeof(double));
    for (int i = 0; i < count; ++i) first[i] = i;
    for (int i = 0; i < count; ++i) second[i] = first[i] * first[count - 1 - i];
    result = second[round % count];
    free(first);
    free(second);
  }
}

int main(int argc, char** argv) {
  int rank = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  void (*const phases[])(void) = {stencil, table, temporaries};
  for (size_t i = 0; i < sizeof phases / sizeof *phases; ++i) {
    MPI_Barrier(MPI_COMM_WORLD);
    const double start = MPI_Wtime();
    phases[i]();
    if (rank == 0) printf("%f ", MPI_Wtime() - start);
  }
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  if (rank == 0) printf("%f\n", (double)usage.ru_maxrss / 1024);
  return MPI_Finalize();
}
