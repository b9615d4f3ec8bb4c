// Messages whose two halves start in different steps, in every mode and way to receive.
//
// The first half never blocks. The second may, and its peer has then run ahead into some other
// call, where it has to make progress. Each message has a tag of its own.
#pragma once

#include "comm_table.h"

enum { kMostElements = 1 << 17, kMostOpen = 24, kMostKept = 1024, kAttachedBytes = 16 << 20 };
enum Mode { kStandard, kSynchronous, kBuffered, kReady, kModes };
enum Form { kBlocking, kImmediate, kPersistent, kFreed };
enum State { kUnused, kReceivePosted, kSendStarted, kProbed };

struct Message {
  const struct Comm* comm;
  enum State state;
  int step;      // In which its first half started.
  int from, to;  // Members.
  int tag, elements;
  struct Element element;
  uint64_t key;
  int pieces;  // More than 1 for a burst of equal messages with one tag.
  MPI_Message probed;
};

// Those of which only one half has started. All ranks have the same list.
static struct Message open_messages[kMostOpen];
static int last_barrier_step;  // On MPI_COMM_WORLD.
static long buffered_bytes;    // Of this round.
// The buffers of freed requests, which are known to be free only when the round has ended.
static struct Buffer* kept[kMostKept];
static int kept_count;

static int is_sender(const struct Message* message) {
  return message->comm->members[message->from] == rank;
}

static int is_receiver(const struct Message* message) {
  return message->comm->members[message->to] == rank;
}

static struct Envelope envelope_of(const struct Message* message) {
  return (struct Envelope){rank_of(message->comm, message->from), message->tag, message->elements,
                           message->element};
}

static struct Message draw_message(const struct Comm* comm) {
  struct Message message = {.comm = comm, .tag = tag_of_step(0), .pieces = 1, .step = step_number};
  message.from = draw(comm->size);
  message.to = draw_peer(comm, message.from);
  message.element = draw_element();
  message.elements = draw_elements(kMostElements);
  message.key = draw_key();
  return message;
}

static struct Buffer* buffer_to_send(const struct Message* message) {
  struct Buffer* buffer = draw_own_buffer(message->element, message->elements);
  put_values(buffer, 0, message->elements, message->key);
  return buffer;
}

static struct Buffer* buffer_to_receive(const struct Message* message) {
  const int spare = draw_own(4) == 0 ? draw_own(message->elements + 9) : 0;
  struct Buffer* buffer = draw_own_buffer(message->element, message->elements + spare);
  expect_values(buffer, 0, message->elements, message->key);
  return buffer;
}

static int reserve_attached_room(const struct Message* message) {
  const long bytes = (long)message->elements * message->element.width + 2L * MPI_BSEND_OVERHEAD;
  if (buffered_bytes + bytes > kAttachedBytes / 2) return 0;
  buffered_bytes += bytes;
  return 1;
}

static enum Mode draw_own_mode(const struct Message* message) {
  const enum Mode mode = draw_own(2) ? kStandard : draw_own(kModes);
  const int is_known_posted = message->state == kReceivePosted && message->step < last_barrier_step;
  if (is_known_posted && draw_own(2)) return kReady;
  if (mode == kReady) return kSynchronous;
  return mode == kBuffered && !reserve_attached_room(message) ? kStandard : mode;
}

static void call_send(const struct Message* message, enum Mode mode, enum Form form,
                      struct Pending* send) {
  typedef int Blocking(const void*, int, MPI_Datatype, int, int, MPI_Comm);
  typedef int Starting(const void*, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request*);
  Blocking* const blocking[kModes] = {MPI_Send, MPI_Ssend, MPI_Bsend, MPI_Rsend};
  Starting* const immediate[kModes] = {MPI_Isend, MPI_Issend, MPI_Ibsend, MPI_Irsend};
  Starting* const persistent[kModes] = {MPI_Send_init, MPI_Ssend_init, MPI_Bsend_init,
                                        MPI_Rsend_init};
  const struct Buffer* buffer = send->buffers[0];
  const MPI_Comm comm = message->comm->handle;
  const int to = rank_of(message->comm, message->to);
  if (form == kBlocking) {
    blocking[mode](buffer->start, buffer->count, buffer->type, to, message->tag, comm);
    return;
  }
  send->is_persistent = form == kPersistent;
  (send->is_persistent ? persistent : immediate)[mode](buffer->start, buffer->count, buffer->type,
                                                       to, message->tag, comm, &send->request);
  if (send->is_persistent) MPI_Start(&send->request);
}

// `is_first`: the receiver starts its half only in a later step.
static void start_send(const struct Message* message, int is_first, int may_block) {
  static const char* const names[kModes] = {"standard send", "synchronous send", "buffered send",
                                            "ready send"};
  struct Pending* send = new_pending();
  const enum Mode mode = draw_own_mode(message);
  enum Form form = may_block && draw_own(2) ? kBlocking : kImmediate + draw_own(3);
  if (mode == kBuffered && draw_own(2)) form = kBlocking;
  if (form == kFreed && message->from == message->to && !host_can(kFreedSendToSelf))
    form = kImmediate;
  if (form == kFreed && !may_free_busy(message->comm)) form = kImmediate;
  name_step(names[mode]);
  send->buffers[0] = buffer_to_send(message);
  send->owner = message;
  send->awaits_peer = is_first && mode != kBuffered;
  call_send(message, mode, form, send);
  if (form == kFreed) {
    REQUIRE(kept_count < kMostKept);
    MPI_Request_free(&send->request);
    kept[kept_count++] = send->buffers[0];
    send->buffers[0] = NULL;
  }
  leave_pending(send);
}

// Whether MPI's order gives this message to a receive from its sender with MPI_ANY_TAG.
static int is_next_from_sender(const struct Message* message) {
  for (const struct Message* other = open_messages; other < open_messages + kMostOpen; ++other) {
    if (other->state == kSendStarted && other->comm == message->comm &&
        other->from == message->from && other->to == message->to && other->step < message->step) {
      return 0;
    }
  }
  return message->state == kSendStarted;
}

// The source and the tag to ask for, either of which may be a wildcard.
static struct Envelope draw_own_request(const struct Message* message) {
  struct Envelope asked = envelope_of(message);
  const int wildcard = draw_own(3);
  if (wildcard == 0) asked.source = MPI_ANY_SOURCE;
  if (wildcard == 1 && is_next_from_sender(message)) asked.tag = MPI_ANY_TAG;
  return asked;
}

// With `handle`, by a matched probe.
static void probe(const struct Message* message, MPI_Message* handle) {
  const struct Envelope asked = draw_own_request(message);
  const struct Envelope envelope = envelope_of(message);
  const MPI_Comm comm = message->comm->handle;
  MPI_Status status;
  int found = draw_own(2);
  name_step(handle ? "matched probe" : "probe");
  if (found && handle) MPI_Mprobe(asked.source, asked.tag, comm, handle, &status);
  if (found && !handle) MPI_Probe(asked.source, asked.tag, comm, &status);
  while (!found && handle) MPI_Improbe(asked.source, asked.tag, comm, &found, handle, &status);
  while (!found) MPI_Iprobe(asked.source, asked.tag, comm, &found, &status);
  check_status(&status, &envelope);
}

// Cancels the receive. False if its message came first, and has now been received.
static int try_to_cancel(struct Pending* receive, MPI_Status* status) {
  int cancelled = 0;
  name_step("cancel");
  if (draw_own(2)) compute();
  MPI_Cancel(&receive->request);
  MPI_Wait(&receive->request, status);
  MPI_Test_cancelled(status, &cancelled);
  if (receive->is_persistent) MPI_Request_free(&receive->request);
  return cancelled;
}

static void post(const struct Message* message, struct Envelope asked, struct Pending* receive) {
  const struct Buffer* buffer = receive->buffers[0];
  receive->is_persistent = draw_own(4) == 0;
  (receive->is_persistent ? MPI_Recv_init : MPI_Irecv)(buffer->start, buffer->count, buffer->type,
                                                       asked.source, asked.tag,
                                                       message->comm->handle, &receive->request);
  if (receive->is_persistent) MPI_Startall(1, &receive->request);
}

// `is_first`: the sender starts its half only in a later step.
static void start_receive(struct Message* message, int is_first) {
  struct Pending* receive = new_pending();
  struct Buffer* buffer = receive->buffers[0] = buffer_to_receive(message);
  const struct Envelope asked = draw_own_request(message);
  const int blocks = !is_first && draw_own(3) != 0;
  MPI_Status status = {0};
  receive->is_receive = 1;
  receive->envelope = envelope_of(message);
  receive->owner = message;
  receive->awaits_peer = is_first;
  if (!is_first && message->state != kProbed && draw_own(4) == 0) probe(message, NULL);
  name_step(message->state == kProbed ? "matched receive" : "receive");
  if (message->state == kProbed && blocks) {
    MPI_Mrecv(buffer->start, buffer->count, buffer->type, &message->probed, &status);
  } else if (message->state == kProbed) {
    MPI_Imrecv(buffer->start, buffer->count, buffer->type, &message->probed, &receive->request);
  } else if (blocks) {
    MPI_Recv(buffer->start, buffer->count, buffer->type, asked.source, asked.tag,
             message->comm->handle, &status);
  } else {
    post(message, asked, receive);
    const int may_cancel = buffer->shape.layout == kPredefined || host_can(kCancelOfDerived);
    if (may_cancel && draw_own(6) == 0 && try_to_cancel(receive, &status))
      post(message, asked, receive);
  }
  if (receive->request == MPI_REQUEST_NULL) check_status(&status, &receive->envelope);
  leave_pending(receive);
}

// A burst: so many small sends that a lane has to queue some.

struct Burst {
  int count;
  MPI_Request requests[];
};

static void wait_for_burst(void* scratch) {
  struct Burst* burst = scratch;
  MPI_Waitall(burst->count, burst->requests, MPI_STATUSES_IGNORE);
}

static void* piece_of(const struct Buffer* buffer, const struct Message* message, int piece) {
  return buffer->memory + offset_of(buffer, piece * message->elements);
}

// The last send is synchronous, so its completion means that all the others can complete.
static void send_burst(const struct Message* message) {
  struct Pending* send = new_pending();
  struct Burst* burst = malloc(sizeof *burst + message->pieces * sizeof(MPI_Request));
  const int elements = message->pieces * message->elements;
  struct Buffer* buffer = new_buffer(plain_shape(message->element), elements);
  put_values(buffer, 0, elements, message->key);
  burst->count = message->pieces - 1;
  for (int i = 0; i < message->pieces; ++i) {
    (i < burst->count ? MPI_Isend : MPI_Issend)(piece_of(buffer, message, i), message->elements,
                                                buffer->type, rank_of(message->comm, message->to),
                                                message->tag, message->comm->handle,
                                                &burst->requests[i]);
  }
  *send = (struct Pending){burst->requests[burst->count], .buffers = {buffer}, .scratch = burst,
                           .finish = wait_for_burst,      .owner = message,    .awaits_peer = 1};
  leave_pending(send);
}

static void receive_burst(const struct Message* message) {
  const struct Envelope envelope = envelope_of(message);
  const int elements = message->pieces * message->elements;
  struct Buffer* buffer = new_buffer(plain_shape(message->element), elements);
  name_step("receive a burst");
  expect_values(buffer, 0, elements, message->key);
  for (int i = 0; i < message->pieces; ++i) {
    const struct Envelope asked = draw_own_request(message);
    MPI_Status status;
    MPI_Recv(piece_of(buffer, message, i), message->elements, buffer->type, asked.source, asked.tag,
             message->comm->handle, &status);
    check_status(&status, &envelope);
  }
  check_and_free(buffer);
}

static void start_second_half(struct Message* message) {
  if (message->state == kReceivePosted) {
    if (is_sender(message)) start_send(message, 0, 1);
  } else if (is_receiver(message)) {
    if (message->pieces > 1) receive_burst(message);
    if (message->pieces == 1) start_receive(message, 0);
  }
  for (int i = 0; i < pending_count; ++i) {
    if (pending[i]->owner == message) pending[i]->awaits_peer = 0;
  }
  message->state = kUnused;
}

// Null stands for all communicators.
static void close_messages_on(const struct Comm* comm) {
  for (struct Message* message = open_messages; message < open_messages + kMostOpen; ++message) {
    if (message->state != kUnused && (!comm || message->comm == comm)) start_second_half(message);
  }
}

static struct Message* draw_open_message(void) {
  struct Message* message = &open_messages[draw(kMostOpen)];
  if (message->state != kUnused) start_second_half(message);
  *message = draw_message(draw_comm());
  return message;
}

// The steps.

static void open_message(void) {
  struct Message* message = draw_open_message();
  const enum State state = one_in(2) ? kReceivePosted : kSendStarted;
  if (state == kReceivePosted && is_receiver(message)) start_receive(message, 1);
  if (state == kSendStarted && is_sender(message)) start_send(message, 1, 0);
  message->state = state;
}

static void open_burst(void) {
  struct Message* message = draw_open_message();
  message->pieces = 2 + draw(2048 >> draw(4));
  message->elements = draw(1 + (2048 >> draw(4)) / message->element.width);
  if (is_sender(message)) send_burst(message);
  message->state = kSendStarted;
}

static void close_message(void) {
  const int first = draw(kMostOpen);
  for (int i = 0; i < kMostOpen; ++i) {
    struct Message* message = &open_messages[(first + i) % kMostOpen];
    if (message->state == kUnused) continue;
    if (message->state == kSendStarted && message->pieces == 1 && one_in(4)) {
      if (is_receiver(message)) probe(message, &message->probed);
      message->state = kProbed;
    } else {
      start_second_half(message);
    }
    return;
  }
}

// Both halves in one step, so that both may block.
static void whole_message(void) {
  struct Message* message = draw_open_message();
  if (is_sender(message)) start_send(message, 0, message->from != message->to);
  message->state = kSendStarted;
  start_second_half(message);
}
