// Threads of each rank race through every kind of call that Pinion keeps state for, and check all
// data. ROUNDS in the environment says how often; the default is 24.
//
// A thread talks to the threads of its own index on the next and the previous rank. It has a tag of
// its own on MPI_COMM_WORLD, and a communicator of its own for collective calls.

#include <pthread.h>
#include <stdatomic.h>

#include "harness.h"

enum { kThreads = 3, kSharedTag = kThreads, kLargest = 150000, kMostBlocks = 40 };

struct Worker {
  int index;  // And its tag.
  MPI_Comm comm;
  int round;
  int step;
  int size;  // Of this step's messages.
};

static int rounds = 24;
static MPI_Datatype* shared_types;  // One for each round. Several threads make the first use of it.

static int seed_of(const struct Worker* self, int sender) {
  return (self->step * kThreads + self->index) * ranks + sender;
}

static char* outgoing(const struct Worker* self) { return filled(self->size, seed_of(self, rank)); }

static void check_and_free(const struct Worker* self, char* in, char* out) {
  CHECK(holds(in, self->size, seed_of(self, previous)));
  free(in);
  free(out);
}

static void send_out(const struct Worker* self, const char* out, MPI_Comm comm,
                     MPI_Request* request) {
  MPI_Isend(out, self->size, MPI_BYTE, next, self->index, comm, request);
}

static void receive_in(const struct Worker* self, char* in, MPI_Comm comm, MPI_Request* request) {
  MPI_Irecv(in, self->size, MPI_BYTE, previous, self->index, comm, request);
}

// The communicator is freed while its messages are pending.
static void communicators(const struct Worker* self) {
  char* out = outgoing(self);
  char* in = malloc(self->size);
  MPI_Request requests[2];
  MPI_Comm comm;
  if (self->round % 3 == 0) {
    MPI_Comm_dup(self->comm, &comm);
  } else if (self->round % 3 == 1) {
    MPI_Comm_split(self->comm, 0, rank, &comm);
  } else {
    MPI_Group group;
    MPI_Comm_group(self->comm, &group);
    MPI_Comm_create(self->comm, group, &comm);
    MPI_Group_free(&group);
  }
  int sum = self->step;
  MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, comm);
  CHECK(sum == self->step * ranks);
  receive_in(self, in, comm, &requests[0]);
  send_out(self, out, comm, &requests[1]);
  MPI_Comm_free(&comm);
  MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
  check_and_free(self, in, out);
}

// Two bytes, the second one `stride` after the first.
static MPI_Datatype pair_type(int stride) {
  MPI_Datatype type;
  MPI_Type_vector(2, 1, stride, MPI_BYTE, &type);
  return type;
}

static int shared_stride(int round) { return 2 + round % 5; }

static void shared_datatype(const struct Worker* self) {
  const int stride = shared_stride(self->round);
  unsigned char out[8];
  unsigned char in[2] = {0};
  fill(out, sizeof out, seed_of(self, rank));
  MPI_Sendrecv(out, 1, shared_types[self->round], next, self->index, in, 2, MPI_BYTE, previous,
               self->index, WORLD, MPI_STATUS_IGNORE);
  CHECK(in[0] == pattern(0, seed_of(self, previous)));
  CHECK(in[1] == pattern(stride, seed_of(self, previous)));
}

// A struct that repeats two derived members, of which all threads use one. Its shape changes at
// each step, so the layout of an earlier type with the same handle would give wrong data.
static void datatypes(const struct Worker* self) {
  enum { kApart = 8, kSpan = kMostBlocks * kApart };
  const int blocks = 3 + (self->step * 7 + self->index) % (kMostBlocks - 2);
  const int strides[] = {2 + (self->step + self->index) % 6, shared_stride(self->round)};
  MPI_Datatype pairs[] = {pair_type(strides[0]), shared_types[self->round]};
  MPI_Datatype members[kMostBlocks];
  MPI_Aint offsets[kMostBlocks];
  int lengths[kMostBlocks];
  char expected[kSpan] = {0};
  for (int i = 0; i < blocks; ++i) {
    members[i] = pairs[i % 2];
    offsets[i] = (MPI_Aint)i * kApart;
    lengths[i] = 1;
    for (int at = i * kApart; at <= i * kApart + strides[i % 2]; at += strides[i % 2]) {
      expected[at] = (char)pattern(at, seed_of(self, previous));
    }
  }
  MPI_Datatype types[2];
  MPI_Type_create_struct(blocks, lengths, offsets, members, &types[0]);
  MPI_Type_free(&pairs[0]);
  MPI_Type_create_resized(types[0], 0, kSpan, &types[1]);
  MPI_Type_commit(&types[0]);
  MPI_Type_commit(&types[1]);

  char out[kSpan];
  char in[kSpan] = {0};
  MPI_Request requests[2];
  fill(out, kSpan, seed_of(self, rank));
  MPI_Irecv(in, 1, types[0], previous, self->index, WORLD, &requests[0]);
  MPI_Type_free(&types[0]);
  MPI_Isend(out, 1, types[1], next, self->index, WORLD, &requests[1]);
  MPI_Type_free(&types[1]);
  MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
  CHECK(memcmp(in, expected, kSpan) == 0);
}

static void probes(const struct Worker* self) {
  char* out = outgoing(self);
  char* in = malloc(self->size);
  MPI_Request request;
  MPI_Status status;
  send_out(self, out, WORLD, &request);
  int found = self->round % 2;
  if (found) MPI_Probe(MPI_ANY_SOURCE, self->index, WORLD, &status);
  while (!found) MPI_Iprobe(previous, self->index, WORLD, &found, &status);
  CHECK(status.MPI_SOURCE == previous && count_of(&status, MPI_BYTE) == self->size);
  MPI_Recv(in, self->size, MPI_BYTE, previous, self->index, WORLD, MPI_STATUS_IGNORE);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  check_and_free(self, in, out);
}

// The seeds that this rank has sent under the shared tag, less those that it has received. Its
// operations are relaxed, so that they hide no race from ThreadSanitizer.
static atomic_long seed_balance;

// All threads compete for the messages of one tag, so each message starts with its seed.
static void matched_probes(const struct Worker* self) {
  int seed = seed_of(self, rank);
  char* out = outgoing(self);
  memcpy(out, &seed, sizeof seed);
  atomic_fetch_add_explicit(&seed_balance, seed, memory_order_relaxed);
  MPI_Request requests[] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
  MPI_Isend(out, self->size, MPI_BYTE, next, kSharedTag, WORLD, &requests[0]);

  MPI_Message message;
  MPI_Status status;
  int found = self->round % 2;
  if (found) MPI_Mprobe(previous, kSharedTag, WORLD, &message, &status);
  while (!found) MPI_Improbe(MPI_ANY_SOURCE, kSharedTag, WORLD, &found, &message, &status);
  const int size = count_of(&status, MPI_BYTE);
  char* in = malloc(size);
  if (self->round % 3 == 0) {
    MPI_Mrecv(in, size, MPI_BYTE, &message, MPI_STATUS_IGNORE);
  } else {
    MPI_Imrecv(in, size, MPI_BYTE, &message, &requests[1]);
  }
  MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
  memcpy(&seed, in, sizeof seed);
  fill(in, sizeof seed, seed);
  CHECK(seed % ranks == previous && holds(in, size, seed));
  atomic_fetch_sub_explicit(&seed_balance, seed, memory_order_relaxed);
  free(in);
  free(out);
}

// Whichever thread completes a freed request also destroys it.
static void freed_requests(const struct Worker* self) {
  char* out = outgoing(self);
  char* in = malloc(self->size);
  MPI_Request request;
  MPI_Irecv(NULL, 0, MPI_BYTE, previous, self->index, self->comm, &request);
  MPI_Request_free(&request);
  send_out(self, out, WORLD, &request);
  MPI_Request_free(&request);
  MPI_Ssend(NULL, 0, MPI_BYTE, next, self->index, self->comm);  // For the freed receive.
  MPI_Recv(in, self->size, MPI_BYTE, previous, self->index, WORLD, MPI_STATUS_IGNORE);
  // Only this answer tells the sender that its buffer is free.
  MPI_Sendrecv(NULL, 0, MPI_BYTE, previous, kSharedTag, NULL, 0, MPI_BYTE, next, kSharedTag,
               self->comm, MPI_STATUS_IGNORE);
  check_and_free(self, in, out);
}

static void persistent_requests(const struct Worker* self) {
  char* out = malloc(self->size);
  char* in = malloc(self->size);
  MPI_Request requests[2];
  MPI_Recv_init(in, self->size, MPI_BYTE, previous, self->index, WORLD, &requests[0]);
  MPI_Send_init(out, self->size, MPI_BYTE, next, self->index, WORLD, &requests[1]);
  for (int start = 1; start >= 0; --start) {
    fill(out, self->size, seed_of(self, rank) + start);
    MPI_Startall(2, requests);
    int done = start;
    if (done) MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    while (!done) MPI_Testall(2, requests, &done, MPI_STATUSES_IGNORE);
    CHECK(holds(in, self->size, seed_of(self, previous) + start));
  }
  MPI_Request_free(&requests[0]);
  MPI_Request_free(&requests[1]);
  free(in);
  free(out);
}

// There and back again.
static void send_receive_pairs(const struct Worker* self) {
  char* out = outgoing(self);
  char* in = malloc(self->size);
  MPI_Sendrecv(out, self->size, MPI_BYTE, next, self->index, in, self->size, MPI_BYTE, previous,
               self->index, WORLD, MPI_STATUS_IGNORE);
  CHECK(holds(in, self->size, seed_of(self, previous)));
  MPI_Sendrecv_replace(in, self->size, MPI_BYTE, previous, 0, next, 0, self->comm,
                       MPI_STATUS_IGNORE);
  CHECK(memcmp(in, out, self->size) == 0);
  free(in);
  free(out);
}

// All threads share the attached buffer.
static void buffered_sends(const struct Worker* self) {
  char* out = outgoing(self);
  char* in = malloc(self->size);
  if (self->round % 2 == 0) {
    MPI_Bsend(out, self->size, MPI_BYTE, next, self->index, WORLD);
  } else {
    MPI_Request request;
    MPI_Ibsend(out, self->size, MPI_BYTE, next, self->index, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  }
  memset(out, 0, self->size);
  MPI_Recv(in, self->size, MPI_BYTE, previous, self->index, WORLD, MPI_STATUS_IGNORE);
  check_and_free(self, in, out);
}

// Pinion's messages in one array with a collective that the host performs.
static void mixed_arrays(const struct Worker* self) {
  enum { kRequests = 4 };
  char* out = outgoing(self);
  char* in = malloc(self->size);
  const int own = self->step;
  int sum = -1;
  MPI_Request requests[kRequests];
  receive_in(self, in, WORLD, &requests[0]);
  MPI_Iscan(&own, &sum, 1, MPI_INT, MPI_SUM, self->comm, &requests[1]);
  requests[2] = MPI_REQUEST_NULL;
  send_out(self, out, WORLD, &requests[3]);
  for (int left = kRequests - 1, done = 0; left > 0; left -= done) {
    int indices[kRequests];
    switch (self->round % 5) {
      case 0: MPI_Waitall(kRequests, requests, MPI_STATUSES_IGNORE), done = left; break;
      case 1: MPI_Waitany(kRequests, requests, indices, MPI_STATUS_IGNORE), done = 1; break;
      case 2: MPI_Waitsome(kRequests, requests, &done, indices, MPI_STATUSES_IGNORE); break;
      case 3: MPI_Testany(kRequests, requests, indices, &done, MPI_STATUS_IGNORE); break;
      default: MPI_Testsome(kRequests, requests, &done, indices, MPI_STATUSES_IGNORE);
    }
    CHECK(done >= 0 && done <= left);
  }
  for (int i = 0; i < kRequests; ++i) CHECK(requests[i] == MPI_REQUEST_NULL);
  CHECK(sum == own * (rank + 1));
  check_and_free(self, in, out);
}

static void collectives(const struct Worker* self) {
  const int root = self->round % ranks;
  const int count = self->size / (int)sizeof(int);
  char* out = outgoing(self);
  char* all = malloc((size_t)self->size * ranks);
  int* numbers = malloc(self->size);
  MPI_Allgather(out, self->size, MPI_BYTE, all, self->size, MPI_BYTE, self->comm);
  for (int i = 0; i < ranks; ++i) {
    CHECK(holds(all + (size_t)i * self->size, self->size, seed_of(self, i)));
  }
  MPI_Bcast(out, self->size, MPI_BYTE, root, self->comm);
  CHECK(holds(out, self->size, seed_of(self, root)));
  for (int i = 0; i < count; ++i) numbers[i] = i + self->step + rank;
  MPI_Allreduce(MPI_IN_PLACE, numbers, count, MPI_INT, MPI_SUM, self->comm);
  for (int i = 0; i < count; ++i) {
    CHECK(numbers[i] == (i + self->step) * ranks + ranks * (ranks - 1) / 2);
  }
  MPI_Barrier(self->comm);
  free(numbers);
  free(all);
  free(out);
}

static void (*const kActivities[])(const struct Worker*) = {
    shared_datatype,     communicators,      datatypes,      probes,
    matched_probes,      freed_requests,     buffered_sends, mixed_arrays,
    persistent_requests, send_receive_pairs, collectives};

static int in_step;  // Whether all threads start each activity together.
static pthread_barrier_t start_of_step;

static void* work(void* worker) {
  // Inline, eager, streamed or copied, and by rendezvous.
  static const int kSizes[] = {8, 1000, 8, 20000, 100, 4000, kLargest};
  struct Worker* self = worker;
  const int count = LENGTH(kActivities);
  for (self->step = 0; self->step < rounds * count; ++self->step) {
    self->round = self->step / count;
    self->size = kSizes[(self->step + self->index) % LENGTH(kSizes)];
    if (in_step) pthread_barrier_wait(&start_of_step);
    kActivities[(self->step + (in_step ? 0 : self->index * (self->round + 1))) % count](self);
  }
  return NULL;
}

static void race(void) {
  int room = 8 * kThreads * (kLargest + MPI_BSEND_OVERHEAD);
  void* attached = malloc(room);
  MPI_Buffer_attach(attached, room);
  shared_types = calloc(rounds, sizeof(MPI_Datatype));
  for (int round = 0; round < rounds; ++round) {
    shared_types[round] = pair_type(shared_stride(round));
    MPI_Type_commit(&shared_types[round]);
  }
  pthread_t threads[kThreads];
  struct Worker workers[kThreads];
  pthread_barrier_init(&start_of_step, NULL, kThreads);
  for (int i = 0; i < kThreads; ++i) {
    workers[i].index = i;
    MPI_Comm_dup(WORLD, &workers[i].comm);
    CHECK(pthread_create(&threads[i], NULL, work, &workers[i]) == 0);
  }
  for (int i = 0; i < kThreads; ++i) {
    pthread_join(threads[i], NULL);
    MPI_Comm_free(&workers[i].comm);
  }
  pthread_barrier_destroy(&start_of_step);
  for (int round = 0; round < rounds; ++round) MPI_Type_free(&shared_types[round]);
  free(shared_types);
  MPI_Buffer_detach(&attached, &room);
  free(attached);

  long balance = seed_balance;  // Each message of the shared tag was received once.
  MPI_Allreduce(MPI_IN_PLACE, &balance, 1, MPI_LONG, MPI_SUM, WORLD);
  CHECK(balance == 0);
}

static void the_same_calls_at_once(void) {
  in_step = 1;
  race();
}

static void different_calls_at_once(void) {
  in_step = 0;
  race();
}

int main(int argc, char** argv) {
  const struct Case cases[] = {CASE(the_same_calls_at_once), CASE(different_calls_at_once)};
  const char* wanted = getenv("ROUNDS");
  if (wanted) rounds = atoi(wanted);
  return run_cases(argc, argv, MPI_THREAD_MULTIPLE, cases, LENGTH(cases));
}
