#include "transport/engine/matcher.h"

namespace pinion::transport {

Matcher::~Matcher() {
  std::vector<Message::Owner> left;
  for_each_message([&](Message& message) { left.emplace_back(&message); });
}

void Matcher::withdraw(Transfer& receive) {
  receive.posted = false;
  --posted_;
  if (receive.envelope.has_wildcard()) --wildcards_;
  receives_.remove(receive);
}

Transfer* Matcher::take_among_wildcards(const Envelope& message) {
  Transfer* earliest = nullptr;
  for (const int source : {message.source, Envelope::kAny}) {
    for (const int tag : {message.tag, Envelope::kAny}) {
      Transfer* first = receives_.front({message.context, source, tag});
      if (first && (!earliest || first->post_order < earliest->post_order)) earliest = first;
    }
  }
  if (earliest) withdraw(*earliest);
  return earliest;
}

// A few unexpected messages come from malloc, which is faster. A large pile of them comes from the
// pool, since malloc would give its pages back to the kernel, and the next pile would fault each of
// them in again.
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

void Matcher::hold(Message::Owner message) {
  held_bytes_ += message->footprint;
  by_source_.arrivals.push_back(*message);
  by_context_.arrivals.push_back(*message.release());
}

UnexpectedMessage* Matcher::search_messages(const Envelope& wanted) {
  return wanted.source == Envelope::kAny ? by_context_.find(wanted) : by_source_.find(wanted);
}

UnexpectedMessage::Owner Matcher::take(Message& message) {
  by_source_.remove(message);
  by_context_.remove(message);
  held_bytes_ -= message.footprint;
  return Message::Owner(&message);
}

}  // namespace pinion::transport
