// Erroneous programs, and the handlers that hear of them. Two ranks.

#include "harness.h"

static int calls, last_class;
static MPI_Comm last_comm;

static void note(MPI_Comm* comm, int* error, ...) {
  ++calls;
  last_comm = *comm;
  last_class = class_of(*error);
}

static MPI_Comm watched_duplicate(void) {
  MPI_Comm comm;
  MPI_Errhandler handler;
  MPI_Comm_dup(WORLD, &comm);
  MPI_Comm_create_errhandler(note, &handler);
  MPI_Comm_set_errhandler(comm, handler);
  MPI_Errhandler_free(&handler);
  return comm;
}

// MPICH 5 and MVAPICH return success once a program's own handler has heard of a bad argument.
static int heard(int error, MPI_Comm comm, int error_class) {
  const int once = calls == 1 && last_comm == comm && last_class == error_class;
  calls = 0;
  return once &&
         (class_of(error) == error_class ||
          (error == MPI_SUCCESS && error_class != MPI_ERR_TRUNCATE && !host_is("Open MPI")));
}

#define HEARD(call, error_class) CHECK(heard(call, comm, error_class))

static void the_communicators_handler_runs_once(void) {
  MPI_Comm comm = watched_duplicate();
  MPI_Request request;
  int pair[2] = {0};
  HEARD(MPI_Irecv(pair, 1, MPI_INT, ranks, 0, comm, &request), MPI_ERR_RANK);
  HEARD(MPI_Probe(0, -9, comm, MPI_STATUS_IGNORE), MPI_ERR_TAG);
  HEARD(MPI_Recv(pair, -1, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE), MPI_ERR_COUNT);
  HEARD(MPI_Isend(pair, 1, MPI_DATATYPE_NULL, 0, 0, comm, &request), MPI_ERR_TYPE);
  MPI_Irecv(pair, 1, MPI_INT, previous, 0, comm, &request);
  MPI_Send((int[]){1, 2}, 2, MPI_INT, next, 0, comm);
  HEARD(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_ERR_TRUNCATE);
  CHECK(pair[1] == 0);
  MPI_Comm_free(&comm);
}

static void an_array_has_its_errors_in_the_statuses(void) {
  MPI_Comm comm = watched_duplicate();
  MPI_Request requests[2];
  MPI_Status statuses[2];
  int got[2];
  for (int i = 0; i < 2; ++i) MPI_Irecv(&got[i], 1, MPI_INT, previous, i, comm, &requests[i]);
  for (int i = 0; i < 2; ++i) MPI_Send((int[]){1, 2}, 1 + i, MPI_INT, next, i, comm);
  CHECK(class_of(MPI_Waitall(2, requests, statuses)) == MPI_ERR_IN_STATUS);
  CHECK(statuses[0].MPI_ERROR == MPI_SUCCESS);
  CHECK(class_of(statuses[1].MPI_ERROR) == MPI_ERR_TRUNCATE);
  MPI_Comm_free(&comm);
}

static MPI_Request truncated_receive(MPI_Comm comm) {
  static int got;
  MPI_Request request;
  MPI_Irecv(&got, 1, MPI_INT, previous, 0, comm, &request);
  MPI_Send((int[]){1, 2}, 2, MPI_INT, next, 0, comm);
  return request;
}

static void a_request_keeps_the_handler_of_its_freed_communicator(void) {
  MPI_Comm comm;
  MPI_Comm_dup(WORLD, &comm);
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  MPI_Request request = truncated_receive(comm);
  MPI_Comm_free(&comm);
  CHECK(class_of(MPI_Wait(&request, MPI_STATUS_IGNORE)) == MPI_ERR_TRUNCATE);
}

// It must come before any case that sets a handler on the world.
static void a_communicator_falls_back_on_the_worlds_handler(void) {
  MPI_Comm comm;
  MPI_Status status;
  if (skipped_on("Open MPI", "each communicator has a handler of its own")) return;
  MPI_Comm_dup(WORLD, &comm);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  MPI_Request request = truncated_receive(comm);
  CHECK(class_of(MPI_Waitall(1, &request, &status)) == MPI_ERR_IN_STATUS);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
  MPI_Comm_free(&comm);
}

// The intercommunicator is the host's. The last receive stays pending.
static void a_test_of_all_reports_the_hosts_error(void) {
  MPI_Comm between;
  MPI_Request requests[2];
  MPI_Status statuses[2];
  int error = MPI_SUCCESS;
  int done = 0;
  MPI_Intercomm_create(MPI_COMM_SELF, 0, WORLD, next, 0, &between);
  MPI_Comm_set_errhandler(between, MPI_ERRORS_RETURN);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
  MPI_Irecv(&(int){0}, 1, MPI_INT, 0, 0, between, &requests[0]);
  MPI_Irecv(NULL, 0, MPI_INT, rank, 0, WORLD, &requests[1]);
  MPI_Send((int[]){1, 2}, 2, MPI_INT, 0, 0, between);
  for (int i = 0; !done && error == MPI_SUCCESS; ++i) {
    if (i == 1000) MPI_Send(NULL, 0, MPI_INT, rank, 0, WORLD);
    error = MPI_Testall(2, requests, &done, statuses);
  }
  CHECK(class_of(error) == MPI_ERR_IN_STATUS &&
        class_of(statuses[0].MPI_ERROR) == MPI_ERR_TRUNCATE);
  if (requests[1] != MPI_REQUEST_NULL) MPI_Cancel(&requests[1]);
  MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
  MPI_Comm_free(&between);
}

// MPI does not promise this, but within a node the hosts keep to it.
static void a_barrier_completes_a_freed_receive(void) {
  for (int round = 0; round < 20; ++round) {
    volatile int got = -1;
    MPI_Request request;
    MPI_Irecv((int*)&got, 1, MPI_INT, previous, 0, WORLD, &request);
    MPI_Request_free(&request);
    MPI_Send(&round, 1, MPI_INT, next, 0, WORLD);
    MPI_Barrier(WORLD);
    CHECK(got == round);
  }
}

int main(int argc, char** argv) {
  const struct Case cases[] = {
      CASE(the_communicators_handler_runs_once),
      CASE(an_array_has_its_errors_in_the_statuses),
      CASE(a_request_keeps_the_handler_of_its_freed_communicator),
      CASE(a_communicator_falls_back_on_the_worlds_handler),
      CASE(a_test_of_all_reports_the_hosts_error),
      CASE(a_barrier_completes_a_freed_receive),
  };
  return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, LENGTH(cases));
}
