// One send or receive as the engine sees it, and a message that arrived before its receive.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <memory>
#include <new>

#include "base/data/buffer.h"
#include "base/list.h"
#include "cache/pool.h"
#include "transport/engine/activity.h"
#include "transport/engine/packets.h"
#include "transport/engine/reduce_on_arrival.h"

namespace pinion::transport {

// Its owner keeps it in place from the start until `done`; the engine never touches it afterwards.
struct Transfer {
  // Needs no lock.
  bool done() const { return finished.load(std::memory_order_acquire); }
  void finish() {
    if (activity) [[unlikely]]
      activity->wake();
    finished.store(true, std::memory_order_release);
  }

  // The peer's part of an activity may have to go on while its rank is away from Pinion, and a
  // third rank may be waiting for that.
  Urgency urgency(Urgency if_in_activity) const {
    return activity ? if_in_activity : Urgency::kNone;
  }

  void match(const Envelope& message, Peer from, size_t size) {
    envelope = message;
    peer = from;
    message_size = size;
  }

  // Of a receive: the bytes that the buffer takes, fewer than the message's if it is truncated.
  size_t accepted_size() const { return std::min(message_size, buffer.size); }

  Spooling spooling() const {
    if (!may_be_spooled) return Spooling::kForbidden;
    return attended ? Spooling::kAwaited : Spooling::kAllowed;
  }

  // Makes the transfer an error, once it is done. The first cause stays.
  void note(const std::optional<Failure>& cause) {
    if (cause && !failure) failure = std::make_unique<Failure>(*cause);
  }

  void fail(const Failure& cause) {
    note(cause);
    finish();
  }

  // Of a receive into host memory.
  void store(size_t position, Bytes bytes) const {
    if (reduction == nullptr) [[likely]]
      return buffer.unpack(position, bytes.size(), bytes.data());
    reduction->combine(pointer_to(buffer.base), position, bytes);
  }

  // A small message touches only what comes before `id`.
  Buffer buffer;
  Envelope envelope;      // Of a receive: what it accepts, and once matched, what it got.
  Peer peer = 0;          // The other end; kAnyPeer for a wildcard until the match.
  bool attended = false;  // Of a send: its rank drives the engine until it is done.
  bool posted = false;    // Waiting in the matcher.
  bool cancelled = false;
  bool pipelined = false;         // The pipeline alone settles it, by its pieces.
  bool borrows_exposure = false;  // `exposure` belongs to another transfer, which ends it.
  bool may_be_spooled = false;    // Of a send: a standard-mode one of the program's.
  bool is_piece = false;          // Of a pipelined message.
  bool has_ready = false;         // Its owner sets `ready`. Otherwise the engine does.
  std::atomic<bool> finished{false};
  size_t message_size = 0;
  std::unique_ptr<Failure> failure;
  Activity* activity = nullptr;  // That it is part of.
  uint64_t post_order = 0;
  Link<Transfer> link;
  // Of a posted receive that another matcher has too. It then takes no message: see contests.h.
  void* shared_by = nullptr;
  const ReduceOnArrival* reduction = nullptr;  // Only of a receive into a contiguous buffer.
  cache::MemoryType memory;
  cuda::Ticket ready;  // For the work that the program had queued on the GPU when this was posted.

  // While in OpenTransfers.
  uint64_t id = 0;
  uint64_t peer_id = 0;
  size_t unsettled = 0;
  Exposure exposure;

  uint64_t multicast = 0;  // The same in the sends of one payload to several peers.
};

struct Spool;

struct UnexpectedMessage {
  enum class Waitlist : uint8_t { kAtOnce, kPromised, kOther, kNone };  // Of the Spooler.

  struct Free {
    void operator()(UnexpectedMessage* message) const {
      message->pool ? void(message->pool->deallocate(message)) : std::free(message);
    }
  };
  using Owner = std::unique_ptr<UnexpectedMessage, Free>;

  std::byte* payload() { return reinterpret_cast<std::byte*>(this + 1); }

  Envelope envelope;
  Peer peer;
  size_t size;
  size_t footprint;
  cache::Pool* pool;                // Null if it is from malloc.
  uint64_t synchronous_id = 0;      // Of a kSynchronous send, which waits for the match.
  uint64_t late_id = 0;             // Of a kEnvelope, until its bytes begin to come.
  std::optional<Rts> rendezvous{};  // If set, the bytes are with the sender or in `spool`.
  bool pipelined = false;           // The payload is then a SenderMemory.
  bool lost = false;                // Its bytes will never come.
  Waitlist waitlist = Waitlist::kNone;
  Spool* spool = nullptr;
  // In the Matcher's queues.
  Link<UnexpectedMessage> in_source{};
  Link<UnexpectedMessage> in_source_and_tag{};
  Link<UnexpectedMessage> in_context{};
  Link<UnexpectedMessage> in_tag{};
  Link<UnexpectedMessage> in_waitlist{};
};

}  // namespace pinion::transport
