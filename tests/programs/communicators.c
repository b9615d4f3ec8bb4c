// Every constructor gives a communicator whose messages are its own. Any number of ranks from two.

#include "harness.h"

// Passes a token round `comm` while a wildcard receive on the parent must stay unmatched.
static void use_and_free(MPI_Comm comm) {
  if (comm == MPI_COMM_NULL) return;
  int own = 0;
  int size = 0;
  int got = -1;
  int stray = -1;
  int matched = 0;
  MPI_Request decoy;
  MPI_Status status;
  MPI_Comm_rank(comm, &own);
  MPI_Comm_size(comm, &size);
  MPI_Irecv(&stray, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &decoy);
  MPI_Sendrecv(&own, 1, MPI_INT, (own + 1) % size, 0, &got, 1, MPI_INT, MPI_ANY_SOURCE, 0, comm,
               &status);
  CHECK(got == (own + size - 1) % size && status.MPI_SOURCE == got);
  MPI_Test(&decoy, &matched, MPI_STATUS_IGNORE);
  CHECK(!matched);
  MPI_Cancel(&decoy);
  MPI_Wait(&decoy, MPI_STATUS_IGNORE);
  MPI_Comm_free(&comm);
}

static void intracommunicators(void) {
  MPI_Comm made[11];
  MPI_Comm* comm = made;
  MPI_Group everyone;
  MPI_Group all_but_first;
  const int zero = 0;
  const int one = 1;
  MPI_Comm_group(WORLD, &everyone);
  MPI_Group_excl(everyone, 1, &zero, &all_but_first);
  MPI_Comm_dup(WORLD, comm++);
  MPI_Comm_dup_with_info(WORLD, MPI_INFO_NULL, comm++);
  MPI_Comm_split(WORLD, rank % 2, -rank, comm++);
  MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, -rank, MPI_INFO_NULL, comm++);
  MPI_Comm_create(WORLD, all_but_first, comm++);
  MPI_Comm_create_group(WORLD, everyone, 5, comm++);
  MPI_Cart_create(WORLD, 1, &ranks, &one, 0, comm++);
  MPI_Cart_sub(comm[-1], &one, comm);
  ++comm;
  MPI_Graph_create(WORLD, 2, (int[]){1, 2}, (int[]){1, 0}, 0, comm++);
  *comm = MPI_COMM_NULL;
  if (!skipped_on("MVAPICH", "MPI_Dist_graph_create, in which it hangs"))
    MPI_Dist_graph_create(WORLD, 1, &rank, &one, &next, &one, MPI_INFO_NULL, 0, comm);
  ++comm;
  MPI_Dist_graph_create_adjacent(WORLD, 1, &previous, &one, 1, &next, &one, MPI_INFO_NULL, 0, comm);
  for (int i = 0; i < LENGTH(made); ++i) use_and_free(made[i]);
  MPI_Group_free(&everyone);
  MPI_Group_free(&all_but_first);
}

static void nonblocking_duplicates_stay_apart(void) {
  MPI_Comm comms[3];
  MPI_Request requests[3];
  for (int i = 0; i < 3; ++i) MPI_Comm_idup(WORLD, &comms[i], &requests[i]);
  MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
  for (int i = 0; i < 3; ++i) MPI_Send(&i, 1, MPI_INT, next, 0, comms[i]);
  for (int i = 2; i >= 0; --i) {
    int got = -1;
    MPI_Recv(&got, 1, MPI_INT, previous, 0, comms[i], MPI_STATUS_IGNORE);
    CHECK(got == i);
    MPI_Comm_free(&comms[i]);
  }
}

// It is forwarded, and is likely to get the handle of a carried one that was just freed.
static void intercommunicator(void) {
  MPI_Comm half;
  MPI_Comm freed;
  MPI_Comm between;
  MPI_Comm merged;
  int got = -1;
  MPI_Comm_split(WORLD, rank % 2, rank, &half);
  MPI_Comm_dup(WORLD, &freed);
  MPI_Comm_free(&freed);
  MPI_Intercomm_create(half, 0, WORLD, 1 - rank % 2, 9, &between);
  if (rank < 2) {
    MPI_Sendrecv(&rank, 1, MPI_INT, 0, 0, &got, 1, MPI_INT, 0, 0, between, MPI_STATUS_IGNORE);
    CHECK(got == 1 - rank);
  }
  MPI_Intercomm_merge(between, rank % 2, &merged);
  use_and_free(merged);
  MPI_Comm_free(&between);
  MPI_Comm_free(&half);
}

int main(int argc, char** argv) {
  const struct Case cases[] = {
      CASE(intracommunicators),
      CASE(nonblocking_duplicates_stay_apart),
      CASE(intercommunicator),
  };
  return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, LENGTH(cases));
}
