#include "transport/engine/matcher.h"

namespace pinion::transport {

Matcher::~Matcher() {
  while (!arrivals_.empty()) UnexpectedMessage::Free()(arrivals_.pop_front());
}

Transfer* Matcher::take_wildcard(const Envelope& message, const Transfer* exact) {
  const uint64_t limit = exact ? exact->post_order : next_order_;
  Transfer* wild = wildcards_.find([&](const Transfer& receive) {
    return receive.post_order > limit || receive.envelope.accepts(message);
  });
  if (wild == nullptr || wild->post_order > limit) return nullptr;
  withdraw(*wild, wildcards_);
  return wild;
}

// malloc is the faster for a few messages. It gives the pages of a pile back to the kernel, though,
// and the next pile would fault each of them in again.
UnexpectedMessage::Owner Matcher::make(const Envelope& envelope, Peer peer, size_t size,
                                       size_t capacity) {
  constexpr size_t kLeastPile = kMiB;
  const size_t bytes = sizeof(UnexpectedMessage) + capacity;
  cache::Pool* pool = &pool_;
  void* memory = held_bytes_ >= kLeastPile ? pool->allocate(bytes) : nullptr;
  if (memory == nullptr) {
    pool = nullptr;
    memory = std::malloc(bytes);
  }
  if (memory == nullptr) fatal("out of memory for messages that have no receive yet");
  const size_t footprint = pool ? cache::Pool::footprint_of(bytes) : bytes;
  return UnexpectedMessage::Owner(new (memory)
                                      UnexpectedMessage{envelope, peer, size, footprint, pool});
}

void Matcher::hold(UnexpectedMessage::Owner message) {
  messages_[bucket_of(message->envelope)].push_back(*message);
  held_bytes_ += message->footprint;
  arrivals_.push_back(*message.release());
}

UnexpectedMessage* Matcher::search_messages(const Envelope& wanted) const {
  const auto accepted = [&](const UnexpectedMessage& message) {
    return wanted.accepts(message.envelope);
  };
  return wanted.has_wildcard() ? arrivals_.find(accepted)
                               : messages_[bucket_of(wanted)].find(accepted);
}

UnexpectedMessage::Owner Matcher::take(UnexpectedMessage& message) {
  messages_[bucket_of(message.envelope)].remove(message);
  arrivals_.remove(message);
  held_bytes_ -= message.footprint;
  return UnexpectedMessage::Owner(&message);
}

}  // namespace pinion::transport
