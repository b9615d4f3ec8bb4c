// Pairs receives with messages in MPI's order: of several candidates, the earliest wins.
//
// Both sides are hashed by the whole envelope, so only wildcards cost a search. The context is
// just part of the key: a message for a communicator that this rank does not know yet waits like
// any other. Needs the engine's lock.
#pragma once

#include <array>

#include "transport/transfer.h"

namespace pinion::transport {

class Matcher {
 public:
  Matcher() = default;
  Matcher(const Matcher&) = delete;
  Matcher& operator=(const Matcher&) = delete;
  ~Matcher();

  void post(Transfer& receive);
  void withdraw(Transfer& receive);
  // Removes and returns the receive for a message that is arriving, if there is one.
  Transfer* take_receive(const Envelope& message);
  bool has_receives() const { return posted_ > 0; }

  template <class Visit>
  void for_each_receive(Visit visit) const {
    if (posted_ == 0) return;
    wildcards_.for_each(visit);
    for (const Receives& receives : exact_) receives.for_each(visit);
  }

  void hold(Message::Owner message);
  Message* find_message(const Envelope& wanted) const {
    return arrivals_.empty() ? nullptr : search_messages(wanted);
  }
  Message::Owner take(Message& message);
  size_t held_bytes() const { return held_bytes_; }

 private:
  using Receives = List<Transfer, &Transfer::link>;
  static constexpr int kBucketBits = 11;

  static size_t bucket_of(const Envelope& envelope);
  Receives& list_for(const Envelope& wanted);
  Message* search_messages(const Envelope& wanted) const;

  uint64_t next_order_ = 0;
  size_t posted_ = 0;
  size_t held_bytes_ = 0;
  Receives wildcards_;
  List<Message, &Message::in_arrivals> arrivals_;
  std::array<Receives, 1 << kBucketBits> exact_;
  std::array<List<Message, &Message::in_bucket>, 1 << kBucketBits> messages_;
};

}  // namespace pinion::transport
