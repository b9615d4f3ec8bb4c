#include "transport/engine/matcher.h"

namespace pinion::transport {

Matcher::~Matcher() {
  while (!contested_.empty()) admit(contested_.begin()->first);
  std::vector<Message::Owner> left;
  for_each_message([&](Message& message) { left.emplace_back(&message); });
}

void Matcher::withdraw(Transfer& receive) {
  receive.posted = false;
  --posted_;
  if (receive.envelope.has_wildcard()) --wildcards_;
  receives_.remove(receive);
}

Transfer* Matcher::earliest_receive_for(const Envelope& message) const {
  Transfer* earliest = nullptr;
  for (const int source : {message.source, Envelope::kAny}) {
    for (const int tag : {message.tag, Envelope::kAny}) {
      Transfer* first = receives_.front({message.context, source, tag});
      if (first && (!earliest || first->post_order < earliest->post_order)) earliest = first;
    }
  }
  return earliest;
}

Transfer* Matcher::receive_after(Transfer& receive) const {
  Transfer* next = receives_.after(receive);
  return next == receives_.front(receive.envelope) ? nullptr : next;
}

Transfer* Matcher::take_among_wildcards(const Envelope& message) {
  if (contested_.contains(message.context)) return nullptr;
  Transfer* earliest = earliest_receive_for(message);
  if (earliest && earliest->shared_by) {
    contested_[message.context];
    ++wildcards_;
    return nullptr;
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
  const auto contest = contested_.find(message->envelope.context);
  if (contest != contested_.end()) return contest->second.push_back(*message.release());
  index(*message.release());
}

void Matcher::index(Message& message) {
  by_source_.arrivals.push_back(message);
  by_context_.arrivals.push_back(message);
}

void Matcher::admit(uint64_t context) {
  const auto contest = contested_.find(context);
  index(*contest->second.pop_front());
  if (!contest->second.empty()) return;
  contested_.erase(contest);
  --wildcards_;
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
