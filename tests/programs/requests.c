// Requests, and progress between Pinion and the host MPI. Any number of ranks from two.

#include "harness.h"

enum { kLarge = 1 << 20, kMixed = 5 };

// Each completes the whole array in its own way, and leaves the statuses in the array's order.
typedef void Completion(MPI_Request*, MPI_Status*);

static void by_waitall(MPI_Request* requests, MPI_Status* statuses) {
  MPI_Waitall(kMixed, requests, statuses);
}

static void by_testall(MPI_Request* requests, MPI_Status* statuses) {
  for (int done = 0; !done;) MPI_Testall(kMixed, requests, &done, statuses);
}

static void one_at_a_time(MPI_Request* requests, MPI_Status* statuses, int waiting) {
  for (;;) {
    int index = -1;
    int done = 1;
    MPI_Status status;
    if (waiting) MPI_Waitany(kMixed, requests, &index, &status);
    if (!waiting) MPI_Testany(kMixed, requests, &index, &done, &status);
    if (done && index == MPI_UNDEFINED) return;
    if (done) statuses[index] = status;
  }
}

static void some_at_a_time(MPI_Request* requests, MPI_Status* statuses, int waiting) {
  for (int count = 0; count != MPI_UNDEFINED;) {
    int indices[kMixed];
    MPI_Status some[kMixed];
    (waiting ? MPI_Waitsome : MPI_Testsome)(kMixed, requests, &count, indices, some);
    for (int i = 0; i < count; ++i) statuses[indices[i]] = some[i];
  }
}

static void by_waitany(MPI_Request* r, MPI_Status* s) { one_at_a_time(r, s, 1); }
static void by_testany(MPI_Request* r, MPI_Status* s) { one_at_a_time(r, s, 0); }
static void by_waitsome(MPI_Request* r, MPI_Status* s) { some_at_a_time(r, s, 1); }
static void by_testsome(MPI_Request* r, MPI_Status* s) { some_at_a_time(r, s, 0); }

static void by_get_status(MPI_Request* requests, MPI_Status* statuses) {
  for (int i = 0; i < kMixed; ++i) {
    for (int done = 0; !done;) MPI_Request_get_status(requests[i], &done, &statuses[i]);
    MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
  }
}

static Completion* const kCompletions[] = {by_waitall,  by_testall,  by_waitany,   by_testany,
                                           by_waitsome, by_testsome, by_get_status};

static void arrays_mix_with_the_hosts_requests(void) {
  char* in = malloc(kLarge);
  for (int way = 0; way < LENGTH(kCompletions); ++way) {
    char* out = filled(kLarge, way);
    MPI_Request requests[kMixed];
    MPI_Status statuses[kMixed] = {0};
    int sum = 0;
    MPI_Iallreduce(&ranks, &sum, 1, MPI_INT, MPI_SUM, hosts_world(), &requests[0]);
    MPI_Irecv(in, kLarge, MPI_BYTE, MPI_ANY_SOURCE, 40 + way, WORLD, &requests[1]);
    requests[2] = MPI_REQUEST_NULL;
    MPI_Isend(out, kLarge, MPI_BYTE, next, 40 + way, WORLD, &requests[3]);
    MPI_Irecv(NULL, 0, MPI_BYTE, MPI_PROC_NULL, 0, WORLD, &requests[4]);
    kCompletions[way](requests, statuses);
    for (int i = 0; i < kMixed; ++i) CHECK(requests[i] == MPI_REQUEST_NULL);
    CHECK(sum == ranks * ranks && holds(in, kLarge, way));
    CHECK(statuses[1].MPI_SOURCE == previous && statuses[1].MPI_TAG == 40 + way);
    free(out);
  }
  free(in);
}

static void an_array_of_one_is_tested_in_each_state(void) {
  MPI_Request request;
  MPI_Status status;
  int got = -1;
  int index = -1;
  int done = 0;
  MPI_Recv_init(&got, 1, MPI_INT, previous, 31, WORLD, &request);
  MPI_Testany(1, &request, &index, &done, &status);
  CHECK(done && index == MPI_UNDEFINED && status.MPI_TAG == MPI_ANY_TAG);

  MPI_Start(&request);
  MPI_Testany(1, &request, &index, &done, &status);
  CHECK(!done && index == MPI_UNDEFINED);

  MPI_Barrier(WORLD);
  MPI_Send(&rank, 1, MPI_INT, next, 31, WORLD);
  while (!done) MPI_Testany(1, &request, &index, &done, &status);
  CHECK(index == 0 && got == previous && status.MPI_TAG == 31);
  CHECK(MPI_Request_free(&request) == MPI_SUCCESS);

  MPI_Isend(&rank, 1, MPI_INT, next, 32, WORLD, &request);
  MPI_Recv(&got, 1, MPI_INT, previous, 32, WORLD, MPI_STATUS_IGNORE);
  for (done = 0; !done;) MPI_Testany(1, &request, &index, &done, MPI_STATUS_IGNORE);
  CHECK(index == 0 && request == MPI_REQUEST_NULL);
}

static int describe_own_request(void* state, MPI_Status* status) {
  status->MPI_TAG = 12;
  MPI_Status_set_cancelled(status, 0);
  return MPI_Status_set_elements(status, MPI_BYTE, 0);
}
static int free_own_request(void* state) { return MPI_SUCCESS; }
static int cancel_own_request(void* state, int complete) { return MPI_SUCCESS; }

static void arrays_mix_with_io_and_generalized_requests(void) {
  char name[32];
  MPI_File file;
  snprintf(name, sizeof name, "data.%d", rank);
  CHECK(MPI_File_open(MPI_COMM_SELF, name,
                      MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL,
                      &file) == MPI_SUCCESS);
  for (int way = 0; way < LENGTH(kCompletions) - 1; ++way) {  // ROMIO's need a test or a wait.
    if (kCompletions[way] == by_testall && !host_is("Open MPI")) {
      print_skip("MPICH's family", "MPI_Testall with a file's request, which fails on the host");
      continue;
    }
    MPI_Request requests[kMixed];
    MPI_Status statuses[kMixed] = {0};
    int got = -1;
    int stored = -1;
    MPI_Irecv(&got, 1, MPI_INT, previous, 0, WORLD, &requests[0]);
    MPI_File_iwrite_at(file, 0, &way, 1, MPI_INT, &requests[1]);
    MPI_Grequest_start(describe_own_request, free_own_request, cancel_own_request, NULL,
                       &requests[2]);
    MPI_Issend(&way, 1, MPI_INT, next, 0, WORLD, &requests[3]);
    MPI_Ibarrier(hosts_world(), &requests[4]);
    MPI_Grequest_complete(requests[2]);
    kCompletions[way](requests, statuses);
    MPI_File_read_at(file, 0, &stored, 1, MPI_INT, MPI_STATUS_IGNORE);
    CHECK(got == way && stored == way && statuses[2].MPI_TAG == 12);
    for (int i = 0; i < kMixed; ++i) CHECK(requests[i] == MPI_REQUEST_NULL);
  }
  MPI_File_close(&file);
}

static void persistent_requests_outlive_their_communicator(void) {
  char* out = malloc(kLarge);
  char* in = malloc(kLarge);
  MPI_Comm comm;
  MPI_Request requests[2];
  MPI_Status status;
  MPI_Comm_dup(WORLD, &comm);
  MPI_Recv_init(in, kLarge, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &requests[0]);
  MPI_Ssend_init(out, kLarge, MPI_BYTE, next, 3, comm, &requests[1]);
  MPI_Comm_free(&comm);
  for (int round = 0; round < 3; ++round) {
    fill(out, kLarge, round);
    MPI_Startall(2, requests);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    CHECK(holds(in, kLarge, round) && requests[0] != MPI_REQUEST_NULL);
  }
  MPI_Wait(&requests[0], &status);
  CHECK(status.MPI_SOURCE == MPI_ANY_SOURCE && count_of(&status, MPI_BYTE) == 0);
  MPI_Request_free(&requests[0]);
  MPI_Request_free(&requests[1]);
  free(out);
  free(in);
}

static void a_cancelled_receive_takes_nothing(void) {
  int got = -1;
  int cancelled = 0;
  MPI_Request request;
  MPI_Status status;
  MPI_Irecv(&got, 1, MPI_INT, previous, 0, WORLD, &request);
  MPI_Cancel(&request);
  MPI_Wait(&request, &status);
  MPI_Test_cancelled(&status, &cancelled);
  CHECK(cancelled && got == -1);
  MPI_Barrier(WORLD);
  MPI_Sendrecv(&rank, 1, MPI_INT, next, 0, &got, 1, MPI_INT, previous, 0, WORLD, &status);
  MPI_Test_cancelled(&status, &cancelled);
  CHECK(!cancelled && got == previous);
}

static void a_freed_send_still_arrives(void) {
  char* out = filled(kLarge, 8);
  char* in = malloc(kLarge);
  MPI_Request request;
  MPI_Isend(out, kLarge, MPI_BYTE, next, 0, WORLD, &request);
  MPI_Request_free(&request);
  MPI_Recv(in, kLarge, MPI_BYTE, previous, 0, WORLD, MPI_STATUS_IGNORE);
  CHECK(holds(in, kLarge, 8));
  MPI_Barrier(WORLD);
  free(out);
  free(in);
}

// Rank 1 sends only when the write is complete, which needs rank 0 to test it.
static void a_pending_receive_does_not_stall_io(void) {
  int values[64] = {0};
  MPI_File file;
  MPI_Datatype share;
  MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
  MPI_Status statuses[2] = {0};
  MPI_Type_vector(64, 1, ranks, MPI_INT, &share);
  MPI_Type_commit(&share);
  CHECK(MPI_File_open(WORLD, "shared", MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE,
                      MPI_INFO_NULL, &file) == MPI_SUCCESS);
  MPI_File_set_view(file, rank * 4L, MPI_INT, share, "native", MPI_INFO_NULL);
  MPI_File_iwrite_all(file, values, 64, MPI_INT, &requests[0]);
  if (rank == 0) MPI_Irecv(NULL, 0, MPI_INT, 1, 0, WORLD, &requests[1]);
  for (int done = 0; !done;) MPI_Testall(2, requests, &done, statuses);
  if (rank == 1) MPI_Send(NULL, 0, MPI_INT, 0, 0, WORLD);
  CHECK(requests[0] == MPI_REQUEST_NULL && requests[1] == MPI_REQUEST_NULL);
  MPI_File_close(&file);
  MPI_Type_free(&share);
}

// Rank 0 cannot reach the barrier until rank 1, already inside it, has taken the message.
static void a_rank_inside_the_host_still_receives(void) {
  char* buffer = filled(kLarge, rank);
  MPI_Request request = MPI_REQUEST_NULL;
  if (rank == 0) MPI_Ssend(buffer, kLarge, MPI_BYTE, 1, 0, WORLD);
  if (rank == 1) MPI_Irecv(buffer, kLarge, MPI_BYTE, 0, 0, WORLD, &request);
  MPI_Barrier(WORLD);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  CHECK(rank > 1 || holds(buffer, kLarge, 0));
  free(buffer);
}

// Rank 1 cannot send until the collective, which needs rank 0's host to advance, is complete.
static void a_rank_inside_pinion_lets_the_host_advance(void) {
  int* values = calloc(kLarge, sizeof(int));
  MPI_Request request;
  values[kLarge - 1] = 1;
  MPI_Iallreduce(MPI_IN_PLACE, values, kLarge, MPI_INT, MPI_SUM, hosts_world(), &request);
  if (rank == 0) MPI_Recv(NULL, 0, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  if (rank == 1) MPI_Send(NULL, 0, MPI_INT, 0, 0, WORLD);
  CHECK(values[kLarge - 1] == ranks);
  free(values);
}

// The same, from a loop in which every other call succeeds at once.
static void a_loop_of_tests_lets_the_host_advance(void) {
  MPI_Comm copy;
  MPI_Request duplicate;
  MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
  MPI_Comm_idup(WORLD, &copy, &duplicate);
  if (rank == 0) {
    MPI_Send_init(NULL, 0, MPI_INT, 1, 0, WORLD, &requests[0]);
    MPI_Irecv(NULL, 0, MPI_INT, 1, 0, WORLD, &requests[1]);
    for (int done = 0; !done;) {
      for (int i = 0; i < 2; ++i) MPI_Testall(1, &requests[i], &done, MPI_STATUSES_IGNORE);
    }
    MPI_Request_free(&requests[0]);
  }
  MPI_Wait(&duplicate, MPI_STATUS_IGNORE);
  if (rank == 1) MPI_Send(NULL, 0, MPI_INT, 0, 0, WORLD);
  CHECK(requests[1] == MPI_REQUEST_NULL);
  MPI_Comm_free(&copy);
}

static int answer_while_freeing(MPI_Comm comm, int key, void* request, void* extra) {
  MPI_Send(&rank, 1, MPI_INT, next, 0, comm);
  return MPI_Wait(request, MPI_STATUS_IGNORE);
}

static void a_callback_of_comm_free_may_use_the_communicator(void) {
  int key = 0;
  int got = -1;
  MPI_Comm comm;
  MPI_Request request;
  MPI_Comm_dup(WORLD, &comm);
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, answer_while_freeing, &key, NULL);
  MPI_Comm_set_attr(comm, key, &request);
  MPI_Irecv(&got, 1, MPI_INT, previous, 0, comm, &request);
  MPI_Comm_free(&comm);
  CHECK(got == previous);
  MPI_Comm_free_keyval(&key);
}

static int free_request(MPI_Comm comm, int key, void* request, void* extra) {
  return MPI_Request_free(request);
}

static void a_request_lasts_until_the_last_callback(void) {
  static MPI_Request request;
  int key = 0;
  CHECK(MPI_Recv_init(NULL, 0, MPI_INT, previous, 0, WORLD, &request) == MPI_SUCCESS);
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, free_request, &key, NULL);
  MPI_Comm_set_attr(WORLD, key, &request);
}

static int receive_while_finalizing(MPI_Comm comm, int key, void* value, void* extra) {
  int got = -1;
  MPI_Recv(&got, 1, MPI_INT, previous, 77, WORLD, MPI_STATUS_IGNORE);
  CHECK(got == previous);
  return MPI_SUCCESS;
}

static void a_callback_of_finalize_may_receive(void) {
  int key = 0;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, receive_while_finalizing, &key, NULL);
  MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
  MPI_Send(&rank, 1, MPI_INT, next, 77, WORLD);
}

int main(int argc, char** argv) {
  const struct Case cases[] = {
      CASE(arrays_mix_with_the_hosts_requests),
      CASE(an_array_of_one_is_tested_in_each_state),
      CASE(arrays_mix_with_io_and_generalized_requests),
      CASE(persistent_requests_outlive_their_communicator),
      CASE(a_cancelled_receive_takes_nothing),
      CASE(a_freed_send_still_arrives),
      CASE(a_pending_receive_does_not_stall_io),
      CASE(a_rank_inside_the_host_still_receives),
      CASE(a_rank_inside_pinion_lets_the_host_advance),
      CASE(a_loop_of_tests_lets_the_host_advance),
      CASE(a_callback_of_comm_free_may_use_the_communicator),
      CASE(a_request_lasts_until_the_last_callback),
      CASE(a_callback_of_finalize_may_receive),
  };
  return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, LENGTH(cases));
}
