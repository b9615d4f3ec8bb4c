// User-level fault mitigation, as Open MPI 5 has it. Two ranks.

#include <signal.h>

#include "harness.h"

#if defined(OPEN_MPI) && OMPI_MAJOR_VERSION >= 5
#include <mpi-ext.h>

enum { kLarge = 1 << 20 };

static MPI_Comm returning_duplicate(void) {
  MPI_Comm comm;
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  MPI_Comm_dup(WORLD, &comm);
  MPI_Barrier(comm);
  return comm;
}

#define REVOKED(call) CHECK(class_of(call) == MPIX_ERR_REVOKED)

// Without fault tolerance, Open MPI revokes a communicator only on the rank that asks.
static void a_revocation_fails_pending_and_later_calls(void) {
  MPI_Comm comm = returning_duplicate();
  MPI_Request requests[2];
  char* buffer = filled(kLarge, 1);
  int word = 0;
  MPI_Irecv(&word, 1, MPI_INT, next, 0, comm, &requests[0]);
  MPI_Isend(buffer, kLarge, MPI_BYTE, next, 1, comm, &requests[1]);
  MPI_Barrier(WORLD);
  MPIX_Comm_revoke(comm);
  for (int i = 0; i < 2; ++i) REVOKED(MPI_Wait(&requests[i], MPI_STATUS_IGNORE));
  REVOKED(MPI_Send(&word, 1, MPI_INT, next, 0, comm));
  REVOKED(MPI_Barrier(comm));
  MPI_Comm_free(&comm);
  there_and_back(buffer, kLarge);
  free(buffer);
}

static void a_send_to_a_rank_that_has_revoked_ends(void) {
  MPI_Comm comm = returning_duplicate();
  int word = 0;
  if (rank == 0) MPIX_Comm_revoke(comm);
  if (rank == 1) MPI_Ssend(&word, 1, MPI_INT, 0, 0, comm);
  MPI_Allreduce(&rank, &word, 1, MPI_INT, MPI_SUM, WORLD);
  CHECK(word == 1);
  MPI_Comm_free(&comm);
}

static void a_revocation_reaches_a_rank_that_waits(void) {
  MPI_Comm comm = returning_duplicate();
  if (rank == 1) usleep(50000);
  if (rank == 1) MPIX_Comm_revoke(comm);
  if (rank == 0) REVOKED(MPI_Recv(NULL, 0, MPI_INT, 1, 0, comm, MPI_STATUS_IGNORE));
  MPI_Comm_free(&comm);
}

static void a_survivor_goes_on(void) {
  MPI_Comm comm = returning_duplicate();
  MPI_Comm survivors;
  int size = 0;
  if (rank == 1) usleep(50000);
  if (rank == 1) raise(SIGKILL);
  MPI_Send(&size, 1, MPI_INT, 1, 0, comm);
  CHECK(class_of(MPI_Barrier(comm)) == MPIX_ERR_PROC_FAILED);
  MPIX_Comm_shrink(comm, &survivors);
  MPI_Comm_size(survivors, &size);
  CHECK(size == 1);
}

int main(int argc, char** argv) {
  const struct Case cases[] = {
      CASE(a_revocation_fails_pending_and_later_calls),
      CASE(a_send_to_a_rank_that_has_revoked_ends),
      CASE(a_revocation_reaches_a_rank_that_waits),
      CASE(a_survivor_goes_on),
  };
  return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, LENGTH(cases));
}
#else
int main(void) { return puts("no fault tolerance") < 0; }
#endif
