// The communicators that steps draw from. Every rank knows the members of all of them.
#pragma once

#include "pending.h"

// MPI_COMM_WORLD, MPI_COMM_SELF of one rank, and those that the steps make.
enum { kWorldSlot, kSelfSlot, kFirstMadeSlot, kSlots = 7 };

struct Comm {
  MPI_Comm handle;
  int size;                 // 0 in a free slot. Of an intercommunicator, both groups.
  int members[kMostRanks];  // Their ranks in MPI_COMM_WORLD. An index here is a "member".
  int first_group;          // Less than `size` in an intercommunicator.
};

static struct Comm comms[kSlots];

static int is_inter(const struct Comm* comm) { return comm->first_group < comm->size; }

// Whether messages on it may be pending when it is freed.
static int may_free_busy(const struct Comm* comm) {
  if (is_inter(comm) && !host_can(kFreeOfBusyIntercomm)) return 0;
  return comm == &comms[kWorldSlot] || host_can(kFreeDuringMessage);
}

// -1 if that rank is not in it.
static int member_of(const struct Comm* comm, int world_rank) {
  for (int member = 0; member < comm->size; ++member) {
    if (comm->members[member] == world_rank) return member;
  }
  return -1;
}

static int own_member(const struct Comm* comm) { return member_of(comm, rank); }

// The member's rank within its own group.
static int rank_of(const struct Comm* comm, int member) {
  return member < comm->first_group ? member : member - comm->first_group;
}

// One to which `member` can send.
static int draw_peer(const struct Comm* comm, int member) {
  if (!is_inter(comm)) {
    return comm->size == 1 || one_in(8) ? member : (member + 1 + draw(comm->size - 1)) % comm->size;
  }
  if (member >= comm->first_group) return draw(comm->first_group);
  return comm->first_group + draw(comm->size - comm->first_group);
}

// Its MPI_Comm_idup may still be pending.
static struct Comm* make_usable(struct Comm* comm) {
  for (int i = 0; i < pending_count; ++i) {
    if (pending[i]->owner == comm) complete_those_of(comm);
  }
  return comm;
}

static struct Comm* draw_comm(void) {
  struct Comm* comm = &comms[draw(kSlots)];
  return comm->size == 0 ? &comms[kWorldSlot] : make_usable(comm);
}

static struct Comm* draw_intracomm(void) {
  struct Comm* comm = draw_comm();
  return is_inter(comm) ? &comms[kWorldSlot] : comm;
}

static void reset_comm_table(void) {
  comms[kWorldSlot] = (struct Comm){WORLD, ranks, {0, 1, 2, 3, 4, 5, 6, 7}, ranks};
  comms[kSelfSlot] = (struct Comm){MPI_COMM_SELF, 1, {draw(ranks)}, 1};
}
