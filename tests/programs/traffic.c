// Random traffic from a seed: sizes, tags, wildcards, datatypes, modes, communicators, and ways to
// receive and to complete. Usage: traffic SEED ROUNDS. From two to eight ranks.
//
// All ranks draw the same plan of a round. A receiver checks that each message is the earliest one
// that its receive could match, and every byte of its buffer. Rank 0 prints a digest of all that
// was received, which depends on the seed and on nothing else.

#include <stdint.h>

#include "harness.h"

enum { kMessages = 96, kTags = 4, kComms = 2, kLayouts = 4, kMostWords = 1 << 16, kGuard = 8 };
enum Mode { kStandard, kSynchronous, kBuffered, kPersistent, kModes };
enum Way { kPostedEarly, kReceive, kProbe, kMatchedProbe, kWays };

struct Message {
  int from, to, comm, tag, words, mode, send_layout, receive_layout;
  int taken;
  uint32_t* buffer;
};

static struct Message plan[kMessages];
static MPI_Comm comms[kComms];
static uint64_t shared_state, own_state, digest;
static int round_number;

static int draw(uint64_t* state, int limit) {
  *state = *state * 6364136223846793005U + 1442695040888963407U;
  return (int)((*state >> 33) % (uint64_t)limit);
}

static uint32_t word_of(const struct Message* message, int index) {
  return (uint32_t)(round_number * kMessages + (int)(message - plan)) * 2654435761U + index;
}

// Where the words of a message lie: together, strided, backwards, or in pairs with gaps.
static int place_of(int layout, int index, int words) {
  const int places[kLayouts] = {index, 2 * index, words - 1 - index, index / 2 * 3 + index % 2};
  return places[layout];
}

// Describes `words` words from the start of a buffer. The caller frees it while it is in use.
static MPI_Datatype type_of(int layout, int words) {
  MPI_Datatype type;
  MPI_Datatype inner;
  if (layout == 0) {
    MPI_Type_contiguous(words, MPI_UINT32_T, &type);
  } else if (layout == 1) {
    MPI_Type_vector(words, 1, 2, MPI_UINT32_T, &type);
  } else if (layout == 2) {
    MPI_Type_create_hvector(words, 1, -4, MPI_UINT32_T, &inner);
    MPI_Type_create_hindexed_block(1, 1, (MPI_Aint[]){4L * (words - 1)}, inner, &type);
    MPI_Type_free(&inner);
  } else {
    MPI_Type_vector(words / 2, 2, 3, MPI_UINT32_T, &inner);
    MPI_Type_create_struct(2, (int[]){1, words % 2}, (MPI_Aint[]){0, 12L * (words / 2)},
                           (MPI_Datatype[]){inner, MPI_UINT32_T}, &type);
    MPI_Type_free(&inner);
  }
  MPI_Type_commit(&type);
  return type;
}

static uint32_t* blank(int words) { return calloc(2 * words + kGuard, sizeof(uint32_t)); }

// The second communicator has the ranks in reverse.
static int rank_in(int comm, int world_rank) { return comm ? ranks - 1 - world_rank : world_rank; }

static void draw_plan(void) {
  for (struct Message* message = plan; message < plan + kMessages; ++message) {
    uint64_t* state = &shared_state;
    *message = (struct Message){0};
    message->from = draw(state, ranks);
    message->to = draw(state, ranks);
    message->comm = draw(state, kComms);
    message->tag = draw(state, kTags);
    message->words = draw(state, 1 + (kMostWords >> draw(state, 17)));
    message->mode = draw(state, kModes);
    message->send_layout = draw(state, kLayouts);
    message->receive_layout = draw(state, kLayouts);
  }
}

static void start_send(struct Message* message, MPI_Request* request) {
  int (*const calls[kModes])(const void*, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request*) = {
      MPI_Isend, MPI_Issend, MPI_Ibsend, MPI_Send_init};
  MPI_Datatype type = type_of(message->send_layout, message->words);
  message->buffer = blank(message->words);
  for (int i = 0; i < message->words; ++i) {
    message->buffer[place_of(message->send_layout, i, message->words)] = word_of(message, i);
  }
  calls[message->mode](message->buffer, 1, type, rank_in(message->comm, message->to), message->tag,
                       comms[message->comm], request);
  MPI_Type_free(&type);
  if (message->mode == kPersistent) MPI_Start(request);
}

// Takes the message that MPI's order gives to a receive from `source` with `tag`.
static struct Message* take_earliest(int comm, int source, int tag) {
  for (struct Message* message = plan; message < plan + kMessages; ++message) {
    if (message->to == rank && !message->taken && message->comm == comm &&
        rank_in(comm, message->from) == source && (tag == MPI_ANY_TAG || tag == message->tag)) {
      message->taken = 1;
      return message;
    }
  }
  CHECK(!"a message that nobody sent");
  return NULL;
}

static void check_and_free(const struct Message* message, uint32_t* buffer, int layout,
                           const MPI_Status* status) {
  CHECK(status->MPI_SOURCE == rank_in(message->comm, message->from));
  CHECK(status->MPI_TAG == message->tag && count_of(status, MPI_UINT32_T) == message->words);
  for (int i = 0; i < message->words; ++i) {
    uint32_t* word = &buffer[place_of(layout, i, message->words)];
    CHECK(*word == word_of(message, i));
    digest += *word;
    *word = 0;
  }
  for (int i = 0; i < 2 * message->words + kGuard; ++i) CHECK(buffer[i] == 0);
  free(buffer);
}

// Receives some message that `like` could be, which is one that is still to come.
static void receive_one(const struct Message* like, enum Way way) {
  const MPI_Comm comm = comms[like->comm];
  const int source = draw(&own_state, 2) ? MPI_ANY_SOURCE : rank_in(like->comm, like->from);
  const int tag = draw(&own_state, 2) ? MPI_ANY_TAG : like->tag;
  MPI_Status status;
  MPI_Message handle;
  if (way == kReceive) {
    uint32_t* buffer = blank(kMostWords);
    MPI_Recv(buffer, kMostWords, MPI_UINT32_T, source, tag, comm, &status);
    check_and_free(take_earliest(like->comm, status.MPI_SOURCE, tag), buffer, 0, &status);
    return;
  }
  if (way == kProbe) MPI_Probe(source, tag, comm, &status);
  for (int found = way == kProbe; !found;) MPI_Improbe(source, tag, comm, &found, &handle, &status);
  const struct Message* message = take_earliest(like->comm, status.MPI_SOURCE, tag);
  uint32_t* buffer = blank(message->words);
  MPI_Datatype type = type_of(message->receive_layout, message->words);
  CHECK(count_of(&status, MPI_UINT32_T) == message->words);
  if (way == kProbe) MPI_Recv(buffer, 1, type, status.MPI_SOURCE, status.MPI_TAG, comm, &status);
  if (way == kMatchedProbe) MPI_Mrecv(buffer, 1, type, &handle, &status);
  MPI_Type_free(&type);
  check_and_free(message, buffer, message->receive_layout, &status);
}

static void complete_all(int count, MPI_Request* requests, MPI_Status* statuses) {
  MPI_Status some[2 * kMessages];
  int indices[2 * kMessages];
  const int way = draw(&own_state, 4);
  if (way == 0) MPI_Waitall(count, requests, statuses);
  for (int done = way != 1; !done;) MPI_Testall(count, requests, &done, statuses);
  for (int completed = 0; way >= 2 && completed != MPI_UNDEFINED;) {
    if (way == 2) MPI_Waitsome(count, requests, &completed, indices, some);
    if (way == 3) MPI_Waitany(count, requests, indices, some);
    if (way == 3) completed = indices[0] == MPI_UNDEFINED ? MPI_UNDEFINED : 1;
    for (int i = 0; i < completed; ++i) statuses[indices[i]] = some[i];
  }
}

static void play_a_round(void) {
  MPI_Request requests[2 * kMessages];
  MPI_Status statuses[2 * kMessages];
  struct Message* posted[kMessages];
  uint32_t* buffers[kMessages];
  int early = 0;
  draw_plan();
  for (struct Message* like = plan; like < plan + kMessages; ++like) {
    if (like->to != rank || like->taken || draw(&own_state, kWays) != kPostedEarly) continue;
    const int source = rank_in(like->comm, like->from);
    const int tag = draw(&own_state, 2) ? MPI_ANY_TAG : like->tag;
    const struct Message* message = posted[early] = take_earliest(like->comm, source, tag);
    MPI_Datatype type = type_of(message->receive_layout, message->words);
    buffers[early] = blank(message->words);
    MPI_Irecv(buffers[early], 1, type, source, tag, comms[like->comm], &requests[early]);
    MPI_Type_free(&type);
    ++early;
  }
  int count = early;
  for (struct Message* message = plan; message < plan + kMessages; ++message) {
    if (message->from == rank) start_send(message, &requests[count++]);
  }
  for (struct Message* like = plan + kMessages; like-- > plan;) {
    while (like->to == rank && !like->taken) receive_one(like, 1 + draw(&own_state, kWays - 1));
  }
  complete_all(count, requests, statuses);
  for (int i = 0; i < early; ++i) {
    check_and_free(posted[i], buffers[i], posted[i]->receive_layout, &statuses[i]);
  }
  for (int i = 0; i < count; ++i) {
    if (requests[i] != MPI_REQUEST_NULL) MPI_Request_free(&requests[i]);
  }
  for (int i = 0; i < kMessages; ++i) free(plan[i].buffer);
  MPI_Barrier(WORLD);
}

int main(int argc, char** argv) {
  int room = 2 * kMessages * (4 * kMostWords + MPI_BSEND_OVERHEAD);
  void* attached = malloc(room);
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &ranks);
  CHECK(argc == 3);
  shared_state = strtoull(argv[1], NULL, 10);
  own_state = shared_state * 31 + rank + 1;
  comms[0] = WORLD;
  MPI_Comm_split(WORLD, 0, -rank, &comms[1]);
  MPI_Buffer_attach(attached, room);
  for (round_number = 0; round_number < strtol(argv[2], NULL, 10); ++round_number) play_a_round();
  MPI_Buffer_detach(&attached, &room);
  MPI_Comm_free(&comms[1]);
  MPI_Allreduce(MPI_IN_PLACE, &digest, 1, MPI_UINT64_T, MPI_SUM, WORLD);
  if (rank == 0) printf("digest %016llx\n", (unsigned long long)digest);
  free(attached);
  return MPI_Finalize();
}
