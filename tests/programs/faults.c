// What a rank is told when its peer or a connection fails. Two ranks.

#include <signal.h>

#include "harness.h"

enum { kLarge = 100000 };

static char buffer[kLarge];

// Whatever arrives is right, and the first error is followed by more.
static void exchange_until_it_fails(void) {
  int error = MPI_SUCCESS;
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  for (int i = 0; error == MPI_SUCCESS; ++i) {
    const int size = i / 2 % 2 ? kLarge : 100;
    CHECK(i < 1000);
    if (i % 2 == rank) {
      fill(buffer, size, i);
      error = MPI_Send(buffer, size, MPI_BYTE, next, 0, WORLD);
    } else {
      error = MPI_Recv(buffer, size, MPI_BYTE, next, 0, WORLD, MPI_STATUS_IGNORE);
      CHECK(error != MPI_SUCCESS || holds(buffer, size, i));
    }
  }
  CHECK(class_of(error) == MPI_ERR_OTHER);
  CHECK(class_of(MPI_Send(buffer, 1, MPI_BYTE, next, 0, WORLD)) == MPI_ERR_OTHER);
  CHECK(class_of(MPI_Probe(next, 1, WORLD, MPI_STATUS_IGNORE)) == MPI_ERR_OTHER);
  MPI_Sendrecv_replace(buffer, 1, MPI_BYTE, 0, 0, MPI_ANY_SOURCE, 0, MPI_COMM_SELF,
                       MPI_STATUS_IGNORE);
}

// Rank 0 makes no further call that could report the loss.
static void a_completed_send_cannot_be_delivered(void) {
  if (rank == 0) MPI_Send(buffer, 4, MPI_BYTE, 1, 0, WORLD);
  if (rank == 1) MPI_Recv(buffer, 4, MPI_BYTE, MPI_ANY_SOURCE, 0, WORLD, MPI_STATUS_IGNORE);
}

static void fatal_by_default(void) {
  for (int i = 0; i < 1000; ++i) there_and_back(buffer, kLarge);
}

// The launcher ends a job soon after it sees a rank die, so a parent keeps that from it.
static void a_peer_is_killed(void) {
  MPI_Request requests[3];
  MPI_Status statuses[3];
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  there_and_back(buffer, 8);
  if (rank == 1) {
    MPI_Recv(NULL, 0, MPI_BYTE, 0, 1, WORLD, MPI_STATUS_IGNORE);
    raise(SIGKILL);
  }
  MPI_Isend(buffer, kLarge, MPI_BYTE, 1, 0, WORLD, &requests[0]);
  MPI_Irecv(NULL, 0, MPI_BYTE, 1, 0, WORLD, &requests[1]);
  MPI_Irecv(NULL, 0, MPI_BYTE, MPI_ANY_SOURCE, 0, WORLD, &requests[2]);
  MPI_Send(NULL, 0, MPI_BYTE, 1, 1, WORLD);
  CHECK(class_of(MPI_Waitall(3, requests, statuses)) == MPI_ERR_IN_STATUS);
  for (int i = 0; i < 3; ++i) CHECK(class_of(statuses[i].MPI_ERROR) == MPI_ERR_OTHER);
  puts("rank 0 was told");
  fflush(stdout);
  usleep(200000);
  exit(5);
}

static void stop_rank_1_for_a_while(void) {
  int pid = getpid();
  char command[64];
  MPI_Bcast(&pid, 1, MPI_INT, 1, WORLD);
  snprintf(command, sizeof command, "(sleep 3.5; kill -CONT %d) & kill -STOP %d", pid, pid);
  CHECK(rank != 0 || system(command) == 0);
}

// It must not be taken for lost.
static void a_peer_is_stopped(void) {
  there_and_back(buffer, 8);
  stop_rank_1_for_a_while();
  there_and_back(buffer, kLarge);
}

static void a_peer_is_stopped_before_the_handshake(void) {
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  stop_rank_1_for_a_while();
  CHECK(rank != 0 || class_of(MPI_Ssend(buffer, 8, MPI_BYTE, 1, 0, WORLD)) == MPI_ERR_OTHER);
}

// By the time that rank 1 reads, rank 0 has sent more checks than may be unanswered at once.
static void a_receiver_is_late(void) {
  there_and_back(buffer, 8);
  if (rank == 1) sleep(7);
  there_and_back(buffer, kLarge);
}

int main(int argc, char** argv) {
  const struct Case cases[] = {
      CASE(exchange_until_it_fails), CASE(a_completed_send_cannot_be_delivered),
      CASE(fatal_by_default),        CASE(a_peer_is_killed),
      CASE(a_peer_is_stopped),       CASE(a_peer_is_stopped_before_the_handshake),
      CASE(a_receiver_is_late)};
  return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, LENGTH(cases));
}
