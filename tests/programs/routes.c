// Wildcards on a communicator whose messages come by several routes. Ranks 0 and 1 should share a
// node, and the last rank should have no lane to rank 0.

#include <pthread.h>

#include "harness.h"

enum { kTags = 3, kPerPeer = 40, kMostRanks = 8, kLargest = 300000, kBatch = 6 };

static unsigned long long state;

static int draw(int bound) {
  state = state * 6364136223846793005ULL + 1442695040888963407ULL;
  return (int)((state >> 33) % bound);
}

struct Planned {
  int tag, size, seed, is_received;
};

// What each rank sends this one in a round, in order.
static struct Planned planned[kMostRanks][kPerPeer];

static struct Planned plan(int round, int from, int to, int index) {
  static const int sizes[] = {0, 8, 8, 8, 200, 3000, 20000, 70000, kLargest};
  const unsigned long long saved = state;
  const int seed = ((round * kMostRanks + from) * kMostRanks + to) * kPerPeer + index;
  state = seed * 0x9e3779b97f4a7c15ULL;
  const int tag = draw(kTags);
  const struct Planned message = {tag, sizes[draw(LENGTH(sizes))], seed, 0};
  state = saved;
  return message;
}

static int is_accepted(const struct Planned* message, int tag) {
  return !message->is_received && (tag == MPI_ANY_TAG || tag == message->tag);
}

static int still_to_come(int source, int tag) {
  int count = 0;
  for (int from = 0; from < ranks; ++from) {
    if (source != MPI_ANY_SOURCE && source != from) continue;
    for (int i = 0; i < kPerPeer; ++i) count += is_accepted(&planned[from][i], tag);
  }
  return count;
}

// Receives must be checked in the order in which they were posted. Each must then have got the
// first message of its sender that it accepts.
static void check_receive(const char* buffer, int source, int tag, const MPI_Status* status) {
  CHECK(source == MPI_ANY_SOURCE || source == status->MPI_SOURCE);
  struct Planned* first = planned[status->MPI_SOURCE];
  struct Planned* const end = first + kPerPeer;
  while (first < end && !is_accepted(first, tag)) ++first;
  CHECK(first < end && first->tag == status->MPI_TAG);
  CHECK(count_of(status, MPI_BYTE) == first->size && holds(buffer, first->size, first->seed));
  first->is_received = 1;
}

// A pattern that has a message even if `rivals` receives that were posted before it take theirs.
static int draw_pattern(int rivals, int* source, int* tag) {
  *source = draw(3) > 0 ? MPI_ANY_SOURCE : draw(ranks);
  *tag = draw(2) ? MPI_ANY_TAG : draw(kTags);
  return still_to_come(*source, *tag) > rivals;
}

static void receive_by_probe(char* buffer, int source, int tag, MPI_Status* status) {
  MPI_Message message;
  MPI_Status probed;
  int found = 0;
  switch (draw(4)) {
    case 0: MPI_Mprobe(source, tag, WORLD, &message, &probed); break;
    case 1:
      while (!found) MPI_Improbe(source, tag, WORLD, &found, &message, &probed);
      break;
    default:
      if (draw(2)) MPI_Probe(source, tag, WORLD, &probed), found = 1;
      while (!found) MPI_Iprobe(source, tag, WORLD, &found, &probed);
      MPI_Recv(buffer, count_of(&probed, MPI_BYTE), MPI_BYTE, probed.MPI_SOURCE, probed.MPI_TAG,
               WORLD, status);
      return;
  }
  MPI_Mrecv(buffer, count_of(&probed, MPI_BYTE), MPI_BYTE, &message, status);
}

// Posts some receives, then perhaps one that blocks, cancels some, and completes them all.
static void receive_a_batch(void) {
  static char buffers[kBatch + 1][kLargest];
  MPI_Request requests[kBatch];
  MPI_Status statuses[kBatch + 1];
  int sources[kBatch + 1];
  int tags[kBatch + 1];
  int count = 0;
  for (const int most = draw(kBatch + 1); count < most; ++count) {
    if (!draw_pattern(count, &sources[count], &tags[count])) break;
    const int is_persistent = draw(4) == 0;
    (is_persistent ? MPI_Recv_init : MPI_Irecv)(buffers[count], kLargest, MPI_BYTE, sources[count],
                                                tags[count], WORLD, &requests[count]);
    if (is_persistent) MPI_Start(&requests[count]);
  }
  const int blocks = draw_pattern(count, &sources[count], &tags[count]);
  MPI_Status last;
  if (blocks && draw(2)) {
    MPI_Recv(buffers[count], kLargest, MPI_BYTE, sources[count], tags[count], WORLD, &last);
  } else if (blocks) {
    receive_by_probe(buffers[count], sources[count], tags[count], &last);
  }
  // From the last backwards, so that no later receive can take what an earlier one has passed over.
  for (int i = count - 1; i >= 0 && draw(3) == 0; --i) MPI_Cancel(&requests[i]);
  if (draw(2)) {
    MPI_Waitall(count, requests, statuses);
  } else {
    for (int done = 0; !done;) MPI_Testall(count, requests, &done, statuses);
  }
  for (int i = 0; i < count; ++i) {
    int cancelled = 0;
    MPI_Test_cancelled(&statuses[i], &cancelled);
    if (!cancelled) check_receive(buffers[i], sources[i], tags[i], &statuses[i]);
    if (requests[i] != MPI_REQUEST_NULL) MPI_Request_free(&requests[i]);
  }
  if (blocks) check_receive(buffers[count], sources[count], tags[count], &last);
}

// All of a round's sends start before any wait, so that every pattern gets its message.
static void random_wildcards(void) {
  const char* wanted = getenv("ROUNDS");
  const int rounds = wanted ? atoi(wanted) : 4;
  CHECK(ranks <= kMostRanks);
  state = rank;
  for (int round = 0; round < rounds; ++round) {
    static MPI_Request sends[kMostRanks * kPerPeer];
    static char* payloads[kMostRanks * kPerPeer];
    int count = 0;
    for (int index = 0; index < kPerPeer; ++index) {
      for (int peer = 0; peer < ranks; ++peer, ++count) {
        planned[peer][index] = plan(round, peer, rank, index);
        const struct Planned out = plan(round, rank, peer, index);
        payloads[count] = filled(out.size, out.seed);
        (draw(5) ? MPI_Isend : MPI_Issend)(payloads[count], out.size, MPI_BYTE, peer, out.tag,
                                           WORLD, &sends[count]);
      }
    }
    while (still_to_come(MPI_ANY_SOURCE, MPI_ANY_TAG) > 0) receive_a_batch();
    MPI_Waitall(count, sends, MPI_STATUSES_IGNORE);
    for (int i = 0; i < count; ++i) free(payloads[i]);
    MPI_Barrier(WORLD);
  }
}

// The receives are there first, so each message meets one that the host MPI has too.
static void receives_come_first(void) {
  enum { kEach = 20 };
  int values[kMostRanks * kEach];
  MPI_Request requests[kMostRanks * kEach];
  MPI_Status statuses[kMostRanks * kEach];
  int expected[kMostRanks] = {0};
  for (int i = 0; i < ranks * kEach; ++i) {
    MPI_Irecv(&values[i], 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &requests[i]);
  }
  MPI_Barrier(WORLD);
  for (int i = 0; i < ranks * kEach; ++i) {
    const int value = i / ranks;
    (i % 7 ? MPI_Send : MPI_Ssend)(&value, 1, MPI_INT, i % ranks, value % kTags, WORLD);
  }
  MPI_Waitall(ranks * kEach, requests, statuses);
  for (int i = 0; i < ranks * kEach; ++i) CHECK(values[i] == expected[statuses[i].MPI_SOURCE]++);
}

static void senders_go_on_while_the_receiver_is_in_a_barrier(void) {
  static const int sizes[] = {8, 20000, 3 << 20};
  for (int sender = 1; sender < ranks; ++sender) {
    for (int i = 0; i < 2 * LENGTH(sizes); ++i) {
      const int size = sizes[i / 2];
      char* buffer = filled(size, rank == sender ? i : -1);
      MPI_Request request = MPI_REQUEST_NULL;
      if (rank == 0) MPI_Irecv(buffer, size, MPI_BYTE, MPI_ANY_SOURCE, 0, WORLD, &request);
      if (rank == sender) {
        usleep(2000);
        (i % 2 ? MPI_Ssend : MPI_Send)(buffer, size, MPI_BYTE, 0, 0, WORLD);
      }
      MPI_Barrier(WORLD);
      MPI_Wait(&request, MPI_STATUS_IGNORE);
      CHECK(rank != 0 || holds(buffer, size, i));
      free(buffer);
    }
  }
}

static void a_synchronous_send_waits_if_another_route_has_filled_the_receive(void) {
  int value = rank;
  int done = 0;
  MPI_Request request = MPI_REQUEST_NULL;
  if (rank == 0) MPI_Irecv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, &request);
  if (rank == ranks - 1) MPI_Ssend(&value, 1, MPI_INT, 0, 0, WORLD);
  MPI_Barrier(WORLD);
  MPI_Barrier(WORLD);
  if (rank == 1) {
    MPI_Issend(&value, 1, MPI_INT, 0, 0, WORLD, &request);
    for (const double end = MPI_Wtime() + 0.05; MPI_Wtime() < end; CHECK(!done)) {
      MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    }
  }
  MPI_Barrier(WORLD);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  if (rank != 0) return;
  CHECK(value == ranks - 1);
  MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, MPI_STATUS_IGNORE);
  CHECK(value == 1);
}

static void a_receive_that_has_let_a_sender_go_on_cannot_be_cancelled(void) {
  int value = rank;
  int cancelled = 1;
  MPI_Request request;
  MPI_Status status;
  if (rank == 0) MPI_Irecv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, &request);
  if (rank == 1) usleep(20000), MPI_Ssend(&value, 1, MPI_INT, 0, 0, WORLD);
  MPI_Barrier(WORLD);
  if (rank != 0) return;
  MPI_Cancel(&request);
  MPI_Wait(&request, &status);
  MPI_Test_cancelled(&status, &cancelled);
  CHECK(!cancelled && value == 1);
}

// Rank 0 has one receive, which the last rank takes while rank 0 is in a collective.
static void one_receive_completes_one_synchronous_send(void) {
  if (!host_is("Open MPI")) return print_skip("the MPICH family", "exact synchronous sends");
  int value = rank;
  int done = 0;
  MPI_Request request;
  if (rank == 0) MPI_Irecv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, &request);
  if (rank == ranks - 1) {
    usleep(20000);
    MPI_Ssend(&value, 1, MPI_INT, 0, 0, WORLD);
    MPI_Send(NULL, 0, MPI_INT, 1, 1, WORLD);
  } else if (rank == 1) {
    MPI_Recv(NULL, 0, MPI_INT, ranks - 1, 1, WORLD, MPI_STATUS_IGNORE);
    MPI_Issend(&value, 1, MPI_INT, 0, 0, WORLD, &request);
    usleep(50000);
    for (int i = 0; i < 100; ++i) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    CHECK(!done);
  }
  MPI_Barrier(WORLD);
  if (rank == 0) MPI_Recv(&done, 1, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);
  if (rank <= 1) MPI_Wait(&request, MPI_STATUS_IGNORE);
  CHECK(rank != 0 || value == ranks - 1);
}

// Rank 0 has many messages from a neighbour and from a distant rank, each of its sender's size.
static void pile_up(int each) {
  const int payload[kMostRanks] = {0};
  for (int i = 0; i < each && (rank == 1 || rank == ranks - 1); ++i) {
    MPI_Send(payload, rank, MPI_INT, 0, 0, WORLD);
  }
  if (rank == 0) MPI_Probe(1, 0, WORLD, MPI_STATUS_IGNORE);
  if (rank == 0) MPI_Probe(ranks - 1, 0, WORLD, MPI_STATUS_IGNORE);
  MPI_Barrier(WORLD);
}

static void no_route_starves(void) {
  int payload[kMostRanks];
  int from[kMostRanks] = {0};
  pile_up(40);
  for (int i = 0; rank == 0 && i < 80; ++i) {
    MPI_Status status;
    MPI_Recv(payload, kMostRanks, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, &status);
    ++from[status.MPI_SOURCE];
    CHECK(i != 39 || (from[1] > 0 && from[ranks - 1] > 0));
  }
}

static void a_wildcard_gets_what_its_probe_has_found(void) {
  int payload[kMostRanks];
  pile_up(10);
  for (int i = 0; rank == 0 && i < 20; ++i) {
    MPI_Status probed;
    MPI_Status got;
    MPI_Probe(MPI_ANY_SOURCE, 0, WORLD, &probed);
    MPI_Recv(payload, kMostRanks, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, &got);
    CHECK((got.MPI_SOURCE == 1) == (probed.MPI_SOURCE == 1));
  }
}

// After a run of messages from a neighbour, the host MPI gets a wildcard late.
static void a_later_receive_does_not_overtake_a_wildcard(void) {
  int values[2] = {0, 1};
  for (int i = 0; i < 10 && rank < 2; ++i) {
    MPI_Sendrecv_replace(values, 1, MPI_INT, 1 - rank, 0, MPI_ANY_SOURCE, 0, WORLD,
                         MPI_STATUS_IGNORE);
  }
  for (int i = 0; i < 2 && rank == ranks - 1; ++i) MPI_Send(&values[i], 1, MPI_INT, 0, 1, WORLD);
  if (rank != 0) return;
  MPI_Request first;
  MPI_Irecv(&values[0], 1, MPI_INT, MPI_ANY_SOURCE, 1, WORLD, &first);
  MPI_Recv(&values[1], 1, MPI_INT, ranks - 1, 1, WORLD, MPI_STATUS_IGNORE);
  MPI_Wait(&first, MPI_STATUS_IGNORE);
  CHECK(values[0] == 0 && values[1] == 1);
}

enum { kThreads = 3, kPerThread = 30 };

static void* exchange_in_thread(void* sum) {
  for (int i = 0; i < kPerThread * ranks; ++i) {
    int got = 0;
    MPI_Request requests[2];
    MPI_Irecv(&got, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, &requests[0]);
    MPI_Isend(&rank, 1, MPI_INT, (rank + i) % ranks, 0, WORLD, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    *(int*)sum += 1 + got;
  }
  return NULL;
}

static void threads_share_the_wildcards(void) {
  pthread_t threads[kThreads];
  int sums[kThreads] = {0};
  int sum = 0;
  for (int i = 0; i < kThreads; ++i)
    pthread_create(&threads[i], NULL, exchange_in_thread, &sums[i]);
  for (int i = 0; i < kThreads; ++i) pthread_join(threads[i], NULL), sum += sums[i];
  CHECK(sum == kThreads * kPerThread * ranks * (ranks + 1) / 2);
}

int main(int argc, char** argv) {
  static const struct Case cases[] = {
      CASE(random_wildcards),
      CASE(receives_come_first),
      CASE(senders_go_on_while_the_receiver_is_in_a_barrier),
      CASE(a_synchronous_send_waits_if_another_route_has_filled_the_receive),
      CASE(a_receive_that_has_let_a_sender_go_on_cannot_be_cancelled),
      CASE(one_receive_completes_one_synchronous_send),
      CASE(no_route_starves),
      CASE(a_wildcard_gets_what_its_probe_has_found),
      CASE(a_later_receive_does_not_overtake_a_wildcard),
      CASE(threads_share_the_wildcards),
  };
  const int has_threads = getenv("THREADS") != NULL;
  return run_cases(argc, argv, has_threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, cases,
                   LENGTH(cases) - !has_threads);
}
