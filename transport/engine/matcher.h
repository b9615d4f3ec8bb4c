// Pairs receives with messages in MPI's order: of several candidates, the earliest wins.
//
// Both sides are hashed by the whole envelope, so only wildcards cost a search. The context is
// just part of the key: a message for a communicator that this rank does not know yet waits like
// any other. Needs the engine's lock.
#pragma once

#include <array>

#include "transport/engine/transfer.h"

namespace pinion::transport {

class Matcher {
 public:
  Matcher() = default;
  Matcher(const Matcher&) = delete;
  Matcher& operator=(const Matcher&) = delete;
  ~Matcher();

  void post(Transfer& receive) {
    receive.post_order = next_order_++;
    receive.posted = true;
    ++posted_;
    list_for(receive.envelope).push_back(receive);
  }

  void withdraw(Transfer& receive) { withdraw(receive, list_for(receive.envelope)); }

  // Removes and returns the receive for a message that is arriving, if there is one.
  Transfer* take_receive(const Envelope& message) {
    Receives& bucket = exact_[bucket_of(message)];
    Transfer* exact =
        bucket.find([&](const Transfer& receive) { return receive.envelope == message; });
    if (!wildcards_.empty()) {
      if (Transfer* wild = take_wildcard(message, exact)) return wild;
    }
    if (exact) withdraw(*exact, bucket);
    return exact;
  }

  bool has_receives() const { return posted_ > 0; }

  template <class Visit>
  void for_each_receive(Visit visit) const {
    if (posted_ == 0) return;
    wildcards_.for_each(visit);
    for (const Receives& receives : exact_) receives.for_each(visit);
  }

  // With room for `capacity` bytes of payload. It must not outlive the matcher.
  UnexpectedMessage::Owner make(const Envelope& envelope, Peer peer, size_t size, size_t capacity);
  void hold(UnexpectedMessage::Owner message);
  bool has_messages() const { return !arrivals_.empty(); }
  UnexpectedMessage* find_message(const Envelope& wanted) const {
    return has_messages() ? search_messages(wanted) : nullptr;
  }
  template <class Visit>
  void for_each_message(Visit visit) const {
    arrivals_.for_each(visit);
  }
  UnexpectedMessage::Owner take(UnexpectedMessage& message);
  size_t held_bytes() const { return held_bytes_; }

 private:
  using Receives = List<Transfer, &Transfer::link>;
  static constexpr int kBucketBits = 11;

  // Consecutive tags fall into consecutive buckets, and so never collide.
  static size_t bucket_of(const Envelope& envelope) {
    const uint64_t tag = static_cast<uint32_t>(envelope.tag);
    const uint64_t source = static_cast<uint32_t>(envelope.source);
    const uint64_t rest = envelope.context + (source << 12) + (tag >> kBucketBits << 40);
    return (hash_bits(rest, kBucketBits) + tag) % (1 << kBucketBits);
  }

  Receives& list_for(const Envelope& wanted) {
    return wanted.has_wildcard() ? wildcards_ : exact_[bucket_of(wanted)];
  }

  void withdraw(Transfer& receive, Receives& list) {
    receive.posted = false;
    --posted_;
    list.remove(receive);
  }

  // Only one that was posted before `exact`, if there is that.
  Transfer* take_wildcard(const Envelope& message, const Transfer* exact);
  UnexpectedMessage* search_messages(const Envelope& wanted) const;

  cache::Pool pool_;
  uint64_t next_order_ = 0;
  size_t posted_ = 0;
  size_t held_bytes_ = 0;
  Receives wildcards_;
  List<UnexpectedMessage, &UnexpectedMessage::in_arrivals> arrivals_;
  std::array<Receives, 1 << kBucketBits> exact_;
  std::array<List<UnexpectedMessage, &UnexpectedMessage::in_bucket>, 1 << kBucketBits> messages_;
};

}  // namespace pinion::transport
