// Spawns two more of itself, and sends within each job and between the two.

#include "harness.h"

static char* own_path;

static void swap_with(int peer, MPI_Comm comm, int own, int expected) {
  int got = -1;
  MPI_Sendrecv(&own, 1, MPI_INT, peer, 0, &got, 1, MPI_INT, peer, 0, comm, MPI_STATUS_IGNORE);
  CHECK(got == expected);
}

static void parents_and_children(void) {
  MPI_Comm other;
  MPI_Comm all;
  MPI_Comm_get_parent(&other);
  const int child = other != MPI_COMM_NULL;
  if (!child) {
    MPI_Comm_spawn(own_path, MPI_ARGV_NULL, 2, MPI_INFO_NULL, 0, WORLD, &other,
                   MPI_ERRCODES_IGNORE);
  }
  swap_with(next, WORLD, rank, next);
  swap_with(rank, other, child, !child);
  MPI_Intercomm_merge(other, child, &all);
  swap_with(3 - 2 * child - rank, all, rank, 1 - rank);
  MPI_Comm_free(&all);
  MPI_Comm_disconnect(&other);
}

int main(int argc, char** argv) {
  const struct Case cases[] = {CASE(parents_and_children)};
  own_path = argv[0];
  return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, LENGTH(cases));
}
