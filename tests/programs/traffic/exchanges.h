// Steps in which all members of a communicator send round a ring, and lesser things between calls.
#pragma once

#include "messages.h"

struct Ring {
  MPI_Comm comm;
  int own, to, from;
  int tag, elements;
  struct Element element;
  uint64_t key;
};

// For a member of an intracommunicator.
static struct Ring draw_ring(const struct Comm* comm) {
  struct Ring ring = {comm->handle, own_member(comm), .tag = tag_of_step(1)};
  const int shift = draw_peer(comm, 0);
  ring.to = (ring.own + shift) % comm->size;
  ring.from = (ring.own + comm->size - shift) % comm->size;
  ring.element = draw_element();
  ring.elements = draw_elements(kMostElements);
  ring.key = draw_key();
  return ring;
}

static void load_ring(const struct Ring* ring, struct Buffer* out, struct Buffer* in) {
  put_values(out, 0, ring->elements, mix(ring->key, ring->own));
  expect_values(in, 0, ring->elements, mix(ring->key, ring->from));
}

static void check_ring_status(const struct Ring* ring, const MPI_Status* status) {
  check_status(status, &(struct Envelope){ring->from, ring->tag, ring->elements, ring->element});
}

static void send_round(const struct Ring* ring) {
  struct Buffer* out = draw_own_buffer(ring->element, ring->elements);
  // This changes the digest, so it cannot come from draw_own.
  const int replaces = mix(ring->key, ring->own) % 3 == 0;
  struct Buffer* in = replaces ? NULL : draw_own_buffer(ring->element, ring->elements);
  MPI_Status status;
  load_ring(ring, out, in ? in : out);
  if (in) {
    MPI_Sendrecv(out->start, out->count, out->type, ring->to, ring->tag, in->start, in->count,
                 in->type, ring->from, ring->tag, ring->comm, &status);
  } else {
    MPI_Sendrecv_replace(out->start, out->count, out->type, ring->to, ring->tag, ring->from,
                         ring->tag, ring->comm, &status);
  }
  check_ring_status(ring, &status);
  check_and_free(out);
  check_and_free(in);
}

// The same persistent requests several times, with a collective of the host's while they are
// active.
static void restart_round(struct Ring* ring) {
  struct Buffer* out = draw_own_buffer(ring->element, ring->elements);
  struct Buffer* in = draw_own_buffer(ring->element, ring->elements);
  MPI_Request requests[3];
  MPI_Status statuses[3];
  name_step("persistent exchange");
  MPI_Recv_init(in->start, in->count, in->type, ring->from, ring->tag, ring->comm, &requests[0]);
  MPI_Send_init(out->start, out->count, out->type, ring->to, ring->tag, ring->comm, &requests[1]);
  for (int times = 2 + draw(3); times > 0; --times) {
    ring->key = draw_key();
    load_ring(ring, out, in);
    MPI_Startall(2, requests);
    MPI_Ibarrier(ring->comm, &requests[2]);
    if (draw_own(2)) MPI_Wait(&requests[2], MPI_STATUS_IGNORE);
    MPI_Waitall(3, requests, statuses);
    check_ring_status(ring, &statuses[0]);
    compare_with_expected(in);
  }
  for (int i = 0; i < 2; ++i) MPI_Request_free(&requests[i]);
  check_and_free(out);
  check_and_free(in);
}

// The steps.

static void exchange(void) {
  const struct Comm* comm = draw_intracomm();
  if (own_member(comm) < 0) return;
  struct Ring ring = draw_ring(comm);
  if (one_in(4)) {
    restart_round(&ring);
  } else {
    send_round(&ring);
  }
}

// Some ranks compute, and look now and then for a message that nobody sends.
static void computation(void) {
  const struct Comm* comm = draw_comm();
  for (int times = draw_own(4); times > 0; --times) {
    int found = 0;
    compute();
    if (own_member(comm) < 0 || draw_own(2)) continue;
    MPI_Iprobe(MPI_ANY_SOURCE, tag_of_step(0), comm->handle, &found, MPI_STATUS_IGNORE);
    REQUIRE(!found);
  }
}

// A send to MPI_PROC_NULL and a receive from it, for the arrays of later steps.
static void null_process(void) {
  const struct Comm* comm = draw_comm();
  if (own_member(comm) < 0) return;
  struct Pending* operation = new_pending();
  const struct Element element = draw_element();
  const struct Buffer* buffer = operation->buffers[0] = draw_own_buffer(element, draw(100));
  operation->is_receive = draw_own(2);
  operation->envelope = (struct Envelope){MPI_PROC_NULL, MPI_ANY_TAG, 0, element};
  if (operation->is_receive) {
    operation->is_receive = host_can(kNullProcessStatus);
    MPI_Irecv(buffer->start, buffer->count, buffer->type, MPI_PROC_NULL, 0, comm->handle,
              &operation->request);
  } else {
    MPI_Isend(buffer->start, buffer->count, buffer->type, MPI_PROC_NULL, 0, comm->handle,
              &operation->request);
  }
  leave_pending(operation);
}
