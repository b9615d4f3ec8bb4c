// The collectives that move data: blocking or not, in place or not, with counts that vary or not.
#pragma once

#include "messages.h"

// Calls the blocking form or the nonblocking one.
#define COLLECTIVE(call, blocking, nonblocking, ...)                                   \
  ((call)->is_nonblocking                                                              \
       ? (name_step(#nonblocking),                                                     \
          nonblocking(__VA_ARGS__, (call)->comm->handle, &(call)->operation->request)) \
       : (name_step(#blocking), blocking(__VA_ARGS__, (call)->comm->handle)))

// A buffer with a block for each member.
struct Blocks {
  void* start;
  MPI_Datatype type;
  int counts[kMostRanks], displacements[kMostRanks];
  int byte_displacements[kMostRanks];  // These two are for MPI_Alltoallw.
  MPI_Datatype types[kMostRanks];
  struct Buffer* buffer;
};

// It lasts until the operation completes, as the arrays of a nonblocking collective must.
struct Collective {
  const struct Comm* comm;
  struct Pending* operation;
  int own, size, root;
  int is_nonblocking, in_place, varies, has_plain_types;
  struct Element element;
  int elements;          // Of a block, at most.
  int defined_elements;  // Of the result of a reduction.
  uint64_t key;
  struct Blocks out, in;
};

// Null if this rank takes no part. The caller ends with leave_pending.
static struct Collective* draw_collective(const struct Comm* comm) {
  if (own_member(comm) < 0) return NULL;
  struct Collective* call = calloc(1, sizeof *call);
  *call = (struct Collective){comm, new_pending(), own_member(comm), comm->size, draw(comm->size)};
  call->operation->scratch = call;
  call->operation->is_collective = 1;
  call->is_nonblocking = one_in(3);
  call->in_place = one_in(4);
  call->varies = one_in(2);
  call->element = draw_element();
  call->elements = draw_elements(kMostElements / comm->size);
  call->key = draw_key();
  call->out = call->in = (struct Blocks){.type = call->element.type};
  return call;
}

// The data that one member gives to another. `to` is kEveryone where all get the same.

enum { kEveryone = kMostRanks };

static uint64_t key_between(const struct Collective* call, int from, int to) {
  return mix(mix(call->key, from), to);
}

// In place, an all-to-all needs the same count in both directions.
static int elements_between(const struct Collective* call, int from, int to) {
  if (!call->varies) return call->elements;
  const int is_swapped = call->in_place && from > to;
  const uint64_t bits = is_swapped ? key_between(call, to, from) : key_between(call, from, to);
  return bits % 4 == 0 ? 0 : (int)(bits / 4 % (call->elements + 1));
}

// Blocks whose counts vary lie in any order, with gaps.
static void lay_out(struct Collective* call, struct Blocks* blocks, int count,
                    const int* elements) {
  struct Shape shape = draw_own_shape(call->element, call->varies ? 1 : call->elements);
  if (call->has_plain_types) shape = plain_shape(call->element);
  shape.from_bottom &= host_can(kBottomInCollective);
  const int first = call->varies ? draw_own(count) : 0;
  int items = 0;
  for (int i = 0; i < count; ++i) {
    const int member = (first + i) % count;
    if (call->varies && count > 1) items += draw_own(3);
    blocks->counts[member] = elements[member] / shape.group;
    blocks->displacements[member] = items;
    blocks->byte_displacements[member] = (int)(items * span_of(&shape) * shape.element.width);
    items += blocks->counts[member];
  }
  blocks->buffer = call->operation->buffers[blocks == &call->in] =
      new_buffer(shape, items * shape.group);
  blocks->start = blocks->buffer->start;
  blocks->type = blocks->buffer->type;
  for (int i = 0; i < count; ++i) blocks->types[i] = blocks->type;
}

// `set` is put_values or expect_values.
static void set_block(const struct Collective* call, struct Blocks* blocks, int index, int from,
                      int to, void (*set)(struct Buffer*, int, int, uint64_t)) {
  set(blocks->buffer, blocks->displacements[index] * blocks->buffer->shape.group,
      elements_between(call, from, to), key_between(call, from, to));
}

static void give_one(struct Collective* call, int to) {
  lay_out(call, &call->out, 1, (int[]){elements_between(call, call->own, to)});
  set_block(call, &call->out, 0, call->own, to, put_values);
}

static void take_one(struct Collective* call, int from, int to) {
  lay_out(call, &call->in, 1, (int[]){elements_between(call, from, to)});
  set_block(call, &call->in, 0, from, to, expect_values);
}

static void give_to_each(struct Collective* call) {
  int elements[kMostRanks] = {0};
  for (int to = 0; to < call->size; ++to) elements[to] = elements_between(call, call->own, to);
  lay_out(call, &call->out, call->size, elements);
  for (int to = 0; to < call->size; ++to)
    set_block(call, &call->out, to, call->own, to, put_values);
}

static void take_from_each(struct Collective* call, int to) {
  int elements[kMostRanks] = {0};
  for (int from = 0; from < call->size; ++from) elements[from] = elements_between(call, from, to);
  lay_out(call, &call->in, call->size, elements);
  for (int from = 0; from < call->size; ++from) {
    set_block(call, &call->in, from, from, to, expect_values);
  }
}

// The buffers of a gather to `to`.
static void prepare_gather(struct Collective* call, int to) {
  const int takes = to == kEveryone || to == call->own;
  if (takes) take_from_each(call, to);
  if (takes && call->in_place) {
    set_block(call, &call->in, call->own, call->own, to, put_values);
    call->out.start = MPI_IN_PLACE;
  } else {
    give_one(call, to);
  }
}

static void bcast(struct Collective* call) {
  if (call->own == call->root) give_one(call, kEveryone);
  if (call->own != call->root) take_one(call, call->root, kEveryone);
  const struct Blocks* data = call->own == call->root ? &call->out : &call->in;
  COLLECTIVE(call, MPI_Bcast, MPI_Ibcast, data->start, data->counts[0], data->type, call->root);
}

static void gather(struct Collective* call) {
  const struct Blocks* out = &call->out;
  const struct Blocks* in = &call->in;
  prepare_gather(call, call->root);
  if (call->varies) {
    COLLECTIVE(call, MPI_Gatherv, MPI_Igatherv, out->start, out->counts[0], out->type, in->start,
               in->counts, in->displacements, in->type, call->root);
  } else {
    COLLECTIVE(call, MPI_Gather, MPI_Igather, out->start, out->counts[0], out->type, in->start,
               in->counts[0], in->type, call->root);
  }
}

static void allgather(struct Collective* call) {
  const struct Blocks* out = &call->out;
  const struct Blocks* in = &call->in;
  if (call->varies && !host_can(kIallgatherv)) call->is_nonblocking = 0;
  call->has_plain_types = !host_can(call->varies ? kMixedAllgatherv : kDerivedInAllgather);
  prepare_gather(call, kEveryone);
  if (call->varies) {
    COLLECTIVE(call, MPI_Allgatherv, MPI_Iallgatherv, out->start, out->counts[0], out->type,
               in->start, in->counts, in->displacements, in->type);
  } else {
    COLLECTIVE(call, MPI_Allgather, MPI_Iallgather, out->start, out->counts[0], out->type,
               in->start, in->counts[0], in->type);
  }
}

static void scatter(struct Collective* call) {
  const struct Blocks* out = &call->out;
  const struct Blocks* in = &call->in;
  if (call->own == call->root) give_to_each(call);
  if (call->own == call->root && call->in_place) {
    call->in.start = MPI_IN_PLACE;
  } else {
    take_one(call, call->root, call->own);
  }
  if (call->varies) {
    COLLECTIVE(call, MPI_Scatterv, MPI_Iscatterv, out->start, out->counts, out->displacements,
               out->type, in->start, in->counts[0], in->type, call->root);
  } else {
    COLLECTIVE(call, MPI_Scatter, MPI_Iscatter, out->start, out->counts[0], out->type, in->start,
               in->counts[0], in->type, call->root);
  }
}

static void alltoall(struct Collective* call) {
  const struct Blocks* out = &call->out;
  const struct Blocks* in = &call->in;
  if (call->varies && call->is_nonblocking && !host_can(kIalltoallInPlace)) call->in_place = 0;
  take_from_each(call, call->own);
  if (!call->in_place) give_to_each(call);
  for (int peer = 0; call->in_place && peer < call->size; ++peer) {
    set_block(call, &call->in, peer, call->own, peer, put_values);
    set_block(call, &call->in, peer, peer, call->own, expect_values);
    call->out.start = MPI_IN_PLACE;
  }
  if (!call->varies) {
    COLLECTIVE(call, MPI_Alltoall, MPI_Ialltoall, out->start, out->counts[0], out->type, in->start,
               in->counts[0], in->type);
  } else if (!one_in(4)) {
    COLLECTIVE(call, MPI_Alltoallv, MPI_Ialltoallv, out->start, out->counts, out->displacements,
               out->type, in->start, in->counts, in->displacements, in->type);
  } else {
    COLLECTIVE(call, MPI_Alltoallw, MPI_Ialltoallw, out->start, out->counts,
               out->byte_displacements, out->types, in->start, in->counts, in->byte_displacements,
               in->types);
  }
}

// The steps.

static void collective(void) {
  static void (*const kinds[])(struct Collective*) = {bcast,   gather,   allgather,
                                                      scatter, alltoall, alltoall};
  struct Collective* call = draw_collective(draw_intracomm());
  if (call == NULL) return;
  kinds[draw(LENGTH(kinds))](call);
  leave_pending(call->operation);
}

static void barrier(void) {
  const struct Comm* comm = draw_comm();
  const int is_nonblocking = one_in(3);
  if (comm == &comms[kWorldSlot] && !is_nonblocking) last_barrier_step = step_number;
  if (own_member(comm) < 0) return;
  struct Pending* operation = new_pending();
  operation->is_collective = 1;
  if (is_nonblocking) MPI_Ibarrier(comm->handle, &operation->request);
  if (!is_nonblocking) MPI_Barrier(comm->handle);
  leave_pending(operation);
}
