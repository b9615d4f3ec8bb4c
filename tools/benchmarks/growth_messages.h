// The cases of growth.c with many messages, requests or communicators at once. Message `i` of a
// series holds `i + 1`, so that a buffer which was never written fails the check.
#pragma once

#include "../../tests/programs/hosts_world.h"
#include "growth_run.h"

enum {
  kTags = 1024,          // That the senders of `turn` go through.
  kTripsAListener = 10,  // Or the time to make the communicators would hide that of the messages.
  kSendsABarrier = 16,   // The barriers keep the sender of `strided` from running ahead.
};

static void send_number(int number, int to, int tag, MPI_Comm comm) {
  MPI_Send(&number, 1, MPI_INT, to, tag, comm);
}

static void receive_number(int expected, int from, int tag, MPI_Comm comm) {
  int number = 0;
  MPI_Recv(&number, 1, MPI_INT, from, tag, comm, MPI_STATUS_IGNORE);
  expect(number, expected);
}

static void ping_pong(int trips, int receive_tag) {
  for (int trip = 1; trip <= trips; ++trip) {
    if (rank == 1) send_number(trip, 0, 0, WORLD);
    receive_number(trip, 1 - rank, receive_tag, WORLD);
    if (rank == 0) send_number(trip, 1, 0, WORLD);
  }
}

// Receives that are all pending at once.
struct Receives {
  int count;
  int* numbers;
  MPI_Request* requests;  // With room for one more.
};

static struct Receives new_receives(int count) {
  return (struct Receives){count, new_array(count, sizeof(int)),
                           new_array(count + 1, sizeof(MPI_Request))};
}

static void post_all(struct Receives all, int from, MPI_Comm comm) {
  for (int i = 0; i < all.count; ++i) {
    MPI_Irecv(&all.numbers[i], 1, MPI_INT, from, 0, comm, &all.requests[i]);
  }
}

static void check_and_free(struct Receives all) {
  for (int i = 0; i < all.count; ++i) expect(all.numbers[i], i + 1);
  free(all.numbers);
  free(all.requests);
}

// One MPI_Waitall for `count` receives, which complete one by one, and an MPI_Ibarrier of the host
// MPI's.
static void waitall(int count) {
  MPI_Comm hosts = make_hosts_world();
  const struct Receives all = new_receives(rank == 0 ? count : 0);
  start_clock();
  post_all(all, 1, WORLD);
  MPI_Barrier(WORLD);
  for (int i = 1; i <= count && rank == 1; ++i) MPI_Ssend(&i, 1, MPI_INT, 0, 0, WORLD);
  MPI_Ibarrier(hosts, &all.requests[all.count]);
  MPI_Waitall(all.count + 1, all.requests, MPI_STATUSES_IGNORE);
  stop_clock();
  MPI_Comm_free(&hosts);
  check_and_free(all);
}

// `count` messages wait on one communicator during as many round trips with MPI_ANY_TAG on another.
static void backlog(int count) {
  MPI_Comm other;
  start_clock();
  MPI_Comm_dup(WORLD, &other);
  for (int i = 1; i <= count && rank == 1; ++i) send_number(i, 0, 0, other);
  MPI_Barrier(WORLD);
  ping_pong(count, MPI_ANY_TAG);
  for (int i = 1; i <= count && rank == 0; ++i) receive_number(i, 1, 0, other);
  MPI_Comm_free(&other);
  stop_clock();
}

// `count` communicators each have a receive from MPI_ANY_SOURCE posted, during a ping-pong on
// another.
static void listeners(int count) {
  const struct Receives all = new_receives(count);
  MPI_Comm* comms = new_array(count, sizeof(MPI_Comm));
  start_clock();
  for (int i = 0; i < count; ++i) MPI_Comm_dup(WORLD, &comms[i]);
  for (int i = 0; i < count; ++i) {
    MPI_Irecv(&all.numbers[i], 1, MPI_INT, MPI_ANY_SOURCE, 0, comms[i], &all.requests[i]);
  }
  MPI_Barrier(WORLD);
  ping_pong(kTripsAListener * count, 0);
  for (int i = 0; i < count; ++i) send_number(i + 1, 1 - rank, 0, comms[i]);
  MPI_Waitall(count, all.requests, MPI_STATUSES_IGNORE);
  for (int i = 0; i < count; ++i) MPI_Comm_free(&comms[i]);
  stop_clock();
  check_and_free(all);
  free(comms);
}

// Rank 1 and then rank 2 send `count` messages each. Rank 0 takes rank 2's first, with MPI_ANY_TAG.
static void turn(int count) {
  start_clock();
  for (int sender = 1; sender <= 2; ++sender) {
    for (int i = 1; i <= count && rank == sender; ++i) {
      send_number(sender * count + i, 0, i % kTags, WORLD);
    }
    MPI_Barrier(WORLD);
  }
  for (int sender = 2; sender >= 1 && rank == 0; --sender) {
    for (int i = 1; i <= count; ++i) receive_number(sender * count + i, sender, MPI_ANY_TAG, WORLD);
  }
  stop_clock();
}

// `count` small MPI_Isends of a strided type are each received at once, and waited for at the end.
static void strided(int count) {
  int* numbers = new_array(count + 2, sizeof(int));
  MPI_Request* requests = new_array(count, sizeof(MPI_Request));
  MPI_Datatype first_and_third;
  for (int i = 0; i < count + 2; ++i) numbers[i] = i + 1;
  start_clock();
  MPI_Type_vector(2, 1, 2, MPI_INT, &first_and_third);
  MPI_Type_commit(&first_and_third);
  for (int i = 0; i < count; ++i) {
    if (rank == 1) {
      MPI_Isend(&numbers[i], 1, first_and_third, 0, 0, WORLD, &requests[i]);
    } else {
      int pair[2] = {0, 0};
      MPI_Recv(pair, 2, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);
      expect(pair[0], i + 1);
      expect(pair[1], i + 3);
    }
    if (i % kSendsABarrier == 0) MPI_Barrier(WORLD);
  }
  if (rank == 1) MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
  MPI_Type_free(&first_and_third);
  stop_clock();
  free(numbers);
  free(requests);
}

// Rank 0 posts all its receives before rank 1 sends.
static void post_then_send(struct Receives all, int count, int from, MPI_Comm comm) {
  post_all(all, from, comm);
  MPI_Barrier(WORLD);
  for (int i = 1; i <= count && rank == 1; ++i) send_number(i, 0, 0, comm);
  MPI_Waitall(all.count, all.requests, MPI_STATUSES_IGNORE);
}

// `count` receives are posted and completed, and then half as many on an intercommunicator. MPICH
// 4.0 has too few request handles for the second series if those of the first are still kept.
static void kept(int count) {
  const struct Receives first = new_receives(rank == 0 ? count : 0);
  const struct Receives second = new_receives(first.count / 2);
  MPI_Comm between;
  start_clock();
  MPI_Intercomm_create(MPI_COMM_SELF, 0, WORLD, 1 - rank, 1, &between);
  post_then_send(first, count, 1, WORLD);
  post_then_send(second, count / 2, 0, between);
  MPI_Comm_free(&between);
  stop_clock();
  check_and_free(first);
  check_and_free(second);
}
