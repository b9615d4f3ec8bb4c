// Steps in which the MPI calls the program back, and the callback communicates.
#pragma once

#include "exchanges.h"

// What the next callbacks send. All members run each of them within the same step.
static struct Ring callback_ring;
static int callbacks_run;

static void send_round_on(MPI_Comm comm) {
  int members = 0;
  int sum = 1;
  callback_ring.comm = comm;
  callback_ring.key = draw_key();
  send_round(&callback_ring);
  ++callbacks_run;
  if (one_in(2)) return;
  MPI_Comm_size(comm, &members);
  MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, comm);
  REQUIRE(sum == members);
}

static int callbacks_may_call_mpi(void) {
  int level = 0;
  MPI_Query_thread(&level);
  return level < MPI_THREAD_MULTIPLE || host_can(kCallbacksWithThreads);
}

// False if this rank takes no part. Otherwise `*comm` is a duplicate for the step to free.
static int prepare_callbacks(MPI_Comm* comm) {
  const struct Comm* parent = draw_intracomm();
  if (own_member(parent) < 0 || !callbacks_may_call_mpi()) return 0;
  callback_ring = draw_ring(parent);
  callbacks_run = 0;
  MPI_Comm_dup(parent->handle, comm);
  return 1;
}

static int on_copy(MPI_Comm comm, int key, void* state, void* value, void* copy, int* is_copied) {
  send_round_on(comm);
  *(void**)copy = value;
  *is_copied = 1;
  return MPI_SUCCESS;
}

static int on_delete(MPI_Comm comm, int key, void* value, void* state) {
  send_round_on(comm);
  return MPI_SUCCESS;
}

static void attribute_callbacks(void) {
  MPI_Comm comm;
  MPI_Comm copy;
  int key = 0;
  if (!prepare_callbacks(&comm)) return;
  MPI_Comm_create_keyval(on_copy, on_delete, &key, NULL);
  MPI_Comm_set_attr(comm, key, NULL);
  MPI_Comm_dup(comm, &copy);
  compute();
  if (one_in(2) || !host_can(kDeleteInFree)) MPI_Comm_delete_attr(copy, key);
  if (!host_can(kDeleteInFree)) MPI_Comm_delete_attr(comm, key);
  MPI_Comm_free_keyval(&key);
  MPI_Comm_free(&copy);
  compute();
  MPI_Comm_free(&comm);
  REQUIRE(callbacks_run == 3);
}

static int expected_class;

static void on_expected_error(MPI_Comm* comm, int* error, ...) {
  REQUIRE(class_of(*error) == expected_class);
  send_round_on(*comm);
}

// The program raises the error, or a receive does whose buffer is too short.
static void error_callback(void) {
  MPI_Comm comm;
  MPI_Errhandler handler;
  if (!prepare_callbacks(&comm)) return;
  MPI_Comm_create_errhandler(on_expected_error, &handler);
  MPI_Comm_set_errhandler(comm, handler);
  MPI_Errhandler_free(&handler);
  expected_class = one_in(2) ? MPI_ERR_OTHER : MPI_ERR_TRUNCATE;
  if (expected_class == MPI_ERR_OTHER) {
    MPI_Comm_call_errhandler(comm, MPI_ERR_OTHER);
  } else {
    int words[3] = {0};
    MPI_Request send;
    name_step("truncation");
    MPI_Isend(words, 2, MPI_INT, callback_ring.to, tag_of_step(0), comm, &send);
    MPI_Recv(&words[2], 1, MPI_INT, callback_ring.from, tag_of_step(0), comm, MPI_STATUS_IGNORE);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
  }
  REQUIRE(callbacks_run == 1);
  MPI_Comm_free(&comm);
}

// A generalized request stays pending like any other, so its callbacks run at a time that no peer
// knows. They send to their own rank, on this duplicate of MPI_COMM_SELF.
static MPI_Comm private_self;

static void send_to_self(int value) {
  int received = -1;
  MPI_Request request;
  MPI_Irecv(&received, 1, MPI_INT, 0, 0, private_self, &request);
  MPI_Send(&value, 1, MPI_INT, 0, 0, private_self);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  REQUIRE(received == value);
}

struct Generalized {
  int tag, is_freed;
  MPI_Comm ring_comm;  // Not null if all members complete their requests in this step.
};

static int on_query(void* state, MPI_Status* status) {
  const struct Generalized* request = state;
  send_to_self(request->tag);
  status->MPI_SOURCE = 0;
  status->MPI_TAG = request->tag;
  MPI_Status_set_cancelled(status, 0);
  return MPI_Status_set_elements(status, MPI_UINT32_T, 3);
}

static int on_free(void* state) {
  struct Generalized* request = state;
  if (request->ring_comm != MPI_COMM_NULL) send_round_on(request->ring_comm);
  send_to_self(++request->is_freed);
  return MPI_SUCCESS;
}

static int on_cancel(void* state, int is_complete) { return MPI_SUCCESS; }

static void check_freed_once(void* state) { REQUIRE(((struct Generalized*)state)->is_freed == 1); }

static void generalized_request(void) {
  const struct Comm* comm = draw_intracomm();
  if (own_member(comm) < 0 || !callbacks_may_call_mpi()) return;
  const int sends_round = one_in(3);
  struct Generalized* state = malloc(sizeof *state);
  struct Pending* operation = new_pending();
  callback_ring = draw_ring(comm);
  *state = (struct Generalized){tag_of_step(0), 0, sends_round ? comm->handle : MPI_COMM_NULL};
  *operation = (struct Pending){.is_receive = 1,
                                .envelope = {0, state->tag, 3, {MPI_UINT32_T, 4}},
                                .scratch = state,
                                .finish = check_freed_once,
                                .owner = &callback_ring};
  MPI_Grequest_start(on_query, on_free, on_cancel, state, &operation->request);
  MPI_Grequest_complete(operation->request);
  leave_pending(operation);
  if (sends_round) complete_those_of(&callback_ring);
}

// MPI_Finalize deletes the attributes of MPI_COMM_SELF first, while communication still works.
static int on_finalize(MPI_Comm self, int key, void* value, void* state) {
  callback_ring = draw_ring(&comms[kWorldSlot]);
  send_round_on(WORLD);
  return MPI_SUCCESS;
}

static void send_in_finalize(void) {
  int key = 0;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_finalize, &key, NULL);
  MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
  MPI_Comm_free_keyval(&key);
}
