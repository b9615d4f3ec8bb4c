// Steps that make communicators in every way, and end them with operations pending.
#pragma once

#include "messages.h"

// The parent's members in a random order.
static struct Comm draw_shuffled(const struct Comm* parent) {
  struct Comm comm = *parent;
  for (int i = comm.size - 1; i > 0; --i) {
    const int other = draw(i + 1);
    const int member = comm.members[other];
    comm.members[other] = comm.members[i];
    comm.members[i] = member;
  }
  return comm;
}

static void draw_subset(const struct Comm* parent, struct Comm* comm) {
  *comm = draw_shuffled(parent);
  if (one_in(2)) comm->size = comm->first_group = 1 + draw(parent->size);
}

static MPI_Group subgroup_of(const struct Comm* parent, const struct Comm* comm) {
  int parent_ranks[kMostRanks];
  MPI_Group whole;
  MPI_Group group;
  for (int i = 0; i < comm->size; ++i) parent_ranks[i] = member_of(parent, comm->members[i]);
  MPI_Comm_group(parent->handle, &whole);
  MPI_Group_incl(whole, comm->size, parent_ranks, &group);
  MPI_Group_free(&whole);
  return group;
}

// Each constructor fills in `comm` on all ranks, and its handle on its members.

static void duplicate(const struct Comm* parent, struct Comm* comm) {
  *comm = *parent;
  if (own_member(parent) < 0) return;
  if (one_in(2)) {
    name_step("MPI_Comm_dup");
    MPI_Comm_dup(parent->handle, &comm->handle);
    return;
  }
  struct Pending* operation = new_pending();
  name_step("MPI_Comm_idup");
  operation->owner = comm;
  operation->is_collective = 1;
  MPI_Comm_idup(parent->handle, &comm->handle, &operation->request);
  leave_pending(operation);
  if (!host_can(kPendingIdup)) complete_those_of(comm);
}

static void split(const struct Comm* parent, struct Comm* comm) {
  draw_subset(parent, comm);
  if (own_member(parent) < 0) return;
  const int key = own_member(comm);
  name_step("MPI_Comm_split");
  MPI_Comm_split(parent->handle, key >= 0 ? 0 : one_in(2) ? 1 : MPI_UNDEFINED, key, &comm->handle);
  if (key < 0 && comm->handle != MPI_COMM_NULL) MPI_Comm_free(&comm->handle);
}

static void create(const struct Comm* parent, struct Comm* comm) {
  draw_subset(parent, comm);
  const int only_members_call = one_in(2);
  if (own_member(only_members_call ? comm : parent) < 0) return;
  MPI_Group group = subgroup_of(parent, comm);
  name_step(only_members_call ? "MPI_Comm_create_group" : "MPI_Comm_create");
  if (only_members_call)
    MPI_Comm_create_group(parent->handle, group, tag_of_step(1), &comm->handle);
  if (!only_members_call) MPI_Comm_create(parent->handle, group, &comm->handle);
  MPI_Group_free(&group);
}

static void make_cartesian(const struct Comm* parent, struct Comm* comm) {
  *comm = *parent;
  if (own_member(parent) < 0) return;
  name_step("MPI_Cart_create");
  MPI_Cart_create(parent->handle, 1, &parent->size, (int[]){1}, 0, &comm->handle);
}

static void join_halves(const struct Comm* parent, struct Comm* comm) {
  *comm = draw_shuffled(parent);
  comm->first_group = 1 + draw(parent->size - 1);
  const int own = own_member(comm);
  if (own < 0) return;
  const int is_second = own >= comm->first_group;
  const int remote_leader = member_of(parent, comm->members[is_second ? 0 : comm->first_group]);
  MPI_Comm half;
  name_step("MPI_Intercomm_create");
  MPI_Comm_split(parent->handle, is_second, own, &half);
  MPI_Intercomm_create(half, 0, parent->handle, remote_leader, tag_of_step(1), &comm->handle);
  MPI_Comm_free(&half);
}

static void merge(const struct Comm* parent, struct Comm* comm) {
  *comm = *parent;
  comm->first_group = comm->size;
  if (own_member(parent) < 0) return;
  name_step("MPI_Intercomm_merge");
  MPI_Intercomm_merge(parent->handle, own_member(parent) >= parent->first_group, &comm->handle);
}

// MPI_Comm_free may find operations pending. MPI_Comm_disconnect may not.
static void end_comm(struct Comm* comm) {
  const int disconnects = one_in(4) && host_can(kDisconnectAfterUse);
  make_usable(comm);
  close_messages_on(comm);
  if (own_member(comm) >= 0) {
    name_step(disconnects ? "MPI_Comm_disconnect" : "MPI_Comm_free");
    if (disconnects || !may_free_busy(comm)) complete(always, NULL);
    if (!host_can(kFreeDuringCollective)) complete(is_collective, NULL);
    (disconnects ? MPI_Comm_disconnect : MPI_Comm_free)(&comm->handle);
  }
  comm->size = 0;
}

// The steps.

static void replace_comm(void) {
  static void (*const constructors[])(const struct Comm*, struct Comm*) = {
      duplicate, duplicate, split, create, make_cartesian, join_halves};
  struct Comm* comm = &comms[kFirstMadeSlot + draw(kSlots - kFirstMadeSlot)];
  if (comm->size > 0) end_comm(comm);
  const struct Comm* parent = draw_comm();
  if (is_inter(parent)) {
    (one_in(2) ? merge : duplicate)(parent, comm);
  } else {
    constructors[draw(LENGTH(constructors) - (parent->size == 1))](parent, comm);
  }
}

// Only MPI_Comm_disconnect tells the program that these freed requests have completed.
static void disconnect_with_freed_requests(void) {
  struct Comm comm = *draw_intracomm();
  if (own_member(&comm) < 0 || !host_can(kFreedRequestAtDisconnect)) return;
  MPI_Comm_dup(comm.handle, &comm.handle);
  const struct Message message = draw_message(&comm);
  struct Buffer* out = is_sender(&message) ? buffer_to_send(&message) : NULL;
  struct Buffer* in = is_receiver(&message) ? buffer_to_receive(&message) : NULL;
  MPI_Request request;
  compute();
  if (out) {
    MPI_Isend(out->start, out->count, out->type, message.to, 0, comm.handle, &request);
    MPI_Request_free(&request);
  }
  if (in) {
    MPI_Irecv(in->start, in->count, in->type, message.from, 0, comm.handle, &request);
    if (draw_own(2)) MPI_Request_free(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  }
  MPI_Comm_disconnect(&comm.handle);
  check_and_free(out);
  check_and_free(in);
}
