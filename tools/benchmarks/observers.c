// What the profile and the checks add to a call. Prints the nanoseconds of one call in each
// pattern.

#include <mpi.h>
#include <stdio.h>

enum { kLarge = 1 << 20 };

static char out[kLarge], in[kLarge];
static int rank;

static void probe(int size) {
  int found = size;
  MPI_Iprobe(1 - rank, 1, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
}

// No other core takes part, so its time is steady.
static void to_itself(int size) {
  MPI_Sendrecv(out, size, MPI_BYTE, rank, 0, in, size, MPI_BYTE, rank, 0, MPI_COMM_WORLD,
               MPI_STATUS_IGNORE);
}

static void exchange(int size) {
  MPI_Sendrecv(out, size, MPI_BYTE, 1 - rank, 0, in, size, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD,
               MPI_STATUS_IGNORE);
}

static void allreduce(int size) {
  MPI_Allreduce(out, in, size / 4, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
}

static void measure(const char* name, void (*call)(int), int size, int calls) {
  double least = 1e9;
  for (int batch = 0; batch < 9; ++batch) {
    MPI_Barrier(MPI_COMM_WORLD);
    const double start = MPI_Wtime();
    for (int i = 0; i < calls; ++i) call(size);
    const double time = MPI_Wtime() - start;
    if (time < least) least = time;
  }
  if (rank == 0) printf("%s:%.1f\n", name, least / calls * 1e9);
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  measure("MPI_Iprobe", probe, 0, 5000);
  measure("MPI_Sendrecv to itself, 8 B", to_itself, 8, 5000);
  measure("MPI_Sendrecv, 8 B", exchange, 8, 5000);
  measure("MPI_Sendrecv, 1 MiB", exchange, kLarge, 20);
  measure("MPI_Allreduce, 8 B", allreduce, 8, 5000);
  return MPI_Finalize();
}
