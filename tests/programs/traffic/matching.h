// A step with many messages at once that share a few tags and are received with wildcards. The
// receiver checks that each is the earliest one that its receive could match.
#pragma once

#include "messages.h"

enum { kFlurry = 48, kTags = 4, kFlurryElements = 1 << 14 };
enum Way { kReceive, kProbe, kMatchedProbe, kWays };

// No other step uses these. The second has the ranks in reverse.
static struct Comm matching_comms[2];
static struct Message flurry[kFlurry];

static void open_matching_comms(void) {
  for (int i = 0; i < 2; ++i) {
    struct Comm* comm = &matching_comms[i];
    comm->size = comm->first_group = ranks;
    for (int member = 0; member < ranks; ++member) {
      comm->members[member] = i == 0 ? member : ranks - 1 - member;
    }
    MPI_Comm_split(WORLD, 0, own_member(comm), &comm->handle);
  }
}

static void close_matching_comms(void) {
  for (int i = 0; i < 2; ++i) MPI_Comm_free(&matching_comms[i].handle);
}

static int is_to_come(const struct Message* message) {
  return is_receiver(message) && message->state == kSendStarted;
}

// Takes the message that MPI's order gives to a receive from `source` with `tag`.
static struct Message* take_earliest(const struct Comm* comm, int source, int tag) {
  for (struct Message* message = flurry; message < flurry + kFlurry; ++message) {
    if (is_to_come(message) && message->comm == comm && message->from == source &&
        (tag == MPI_ANY_TAG || tag == message->tag)) {
      message->state = kUnused;
      return message;
    }
  }
  fail(__FILE__, __LINE__, "a message that nobody sent");
}

static void post_early(const struct Message* like) {
  const int tag = draw_own(2) ? MPI_ANY_TAG : like->tag;
  const struct Message* message = take_earliest(like->comm, like->from, tag);
  struct Pending* receive = new_pending();
  receive->buffers[0] = buffer_to_receive(message);
  receive->is_receive = 1;
  receive->envelope = envelope_of(message);
  receive->owner = flurry;
  post(message, (struct Envelope){like->from, tag}, receive);
  leave_pending(receive);
}

// Receives some message that `like` could be. None has more than `most` elements.
static void receive_one(const struct Message* like, int most) {
  const MPI_Comm comm = like->comm->handle;
  const int source = draw_own(2) ? MPI_ANY_SOURCE : like->from;
  const int tag = draw_own(2) ? MPI_ANY_TAG : like->tag;
  const enum Way way = draw_own(kWays);
  struct Buffer* buffer = NULL;
  MPI_Status status;
  MPI_Message handle;
  if (way == kReceive) {
    buffer = new_buffer(plain_shape(like->element), most);
    MPI_Recv(buffer->start, most, buffer->type, source, tag, comm, &status);
  }
  if (way == kProbe) MPI_Probe(source, tag, comm, &status);
  for (int found = way != kMatchedProbe; !found;) {
    MPI_Improbe(source, tag, comm, &found, &handle, &status);
  }
  const struct Message* message = take_earliest(like->comm, status.MPI_SOURCE, tag);
  const struct Envelope envelope = envelope_of(message);
  check_status(&status, &envelope);
  if (way == kReceive) expect_values(buffer, 0, message->elements, message->key);
  if (way != kReceive) buffer = buffer_to_receive(message);
  if (way == kProbe) {
    MPI_Recv(buffer->start, buffer->count, buffer->type, message->from, message->tag, comm,
             &status);
  }
  if (way == kMatchedProbe) MPI_Mrecv(buffer->start, buffer->count, buffer->type, &handle, &status);
  check_status(&status, &envelope);
  check_and_free(buffer);
}

static void match_wildcards(void) {
  const struct Element element = draw_element();
  int most = 0;
  for (struct Message* message = flurry; message < flurry + kFlurry; ++message) {
    *message = draw_message(&matching_comms[draw(2)]);
    message->state = kSendStarted;
    message->tag = draw(kTags);
    message->element = element;
    message->elements = draw_elements(kFlurryElements);
    if (message->elements > most) most = message->elements;
  }
  for (const struct Message* like = flurry; like < flurry + kFlurry; ++like) {
    if (is_to_come(like) && draw_own(4) == 0) post_early(like);
  }
  for (const struct Message* message = flurry; message < flurry + kFlurry; ++message) {
    if (is_sender(message)) start_send(message, 0, 0);
  }
  name_step("wildcards");
  for (const struct Message* like = flurry + kFlurry; like-- > flurry;) {
    while (is_to_come(like)) receive_one(like, most);
  }
  complete_those_of(flurry);
  MPI_Barrier(WORLD);  // Or a wildcard could take a message of the next such step.
}
