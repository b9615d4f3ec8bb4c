#include "transport/matcher.h"

namespace pinion::transport {

Matcher::~Matcher() {
  while (!arrivals_.empty()) Message::Free()(arrivals_.pop_front());
}

// Consecutive tags fall into consecutive buckets, and so never collide.
size_t Matcher::bucket_of(const Envelope& envelope) {
  const size_t first = hash_bits(envelope.context * 65599 + envelope.source, kBucketBits);
  const auto tag = static_cast<size_t>(envelope.tag);
  return (first + tag + hash_bits(tag >> kBucketBits, kBucketBits)) % (1 << kBucketBits);
}

Matcher::Receives& Matcher::list_for(const Envelope& wanted) {
  return wanted.has_wildcard() ? wildcards_ : exact_[bucket_of(wanted)];
}

void Matcher::post(Transfer& receive) {
  receive.post_order = next_order_++;
  receive.posted = true;
  ++posted_;
  list_for(receive.envelope).push_back(receive);
}

void Matcher::withdraw(Transfer& receive) {
  receive.posted = false;
  --posted_;
  list_for(receive.envelope).remove(receive);
}

Transfer* Matcher::take_receive(const Envelope& message) {
  const auto accepts = [&](const Transfer& receive) { return receive.envelope.accepts(message); };
  Transfer* exact = exact_[bucket_of(message)].find(accepts);
  const uint64_t limit = exact ? exact->post_order : next_order_;
  Transfer* wild = wildcards_.find(
      [&](const Transfer& receive) { return receive.post_order > limit || accepts(receive); });
  Transfer* earliest = wild && wild->post_order < limit ? wild : exact;
  if (earliest) withdraw(*earliest);
  return earliest;
}

void Matcher::hold(Message::Owner message) {
  messages_[bucket_of(message->envelope)].push_back(*message);
  held_bytes_ += message->footprint();
  arrivals_.push_back(*message.release());
}

Message* Matcher::search_messages(const Envelope& wanted) const {
  const auto accepted = [&](const Message& message) { return wanted.accepts(message.envelope); };
  return wanted.has_wildcard() ? arrivals_.find(accepted)
                               : messages_[bucket_of(wanted)].find(accepted);
}

Message::Owner Matcher::take(Message& message) {
  messages_[bucket_of(message.envelope)].remove(message);
  arrivals_.remove(message);
  held_bytes_ -= message.footprint();
  return Message::Owner(&message);
}

}  // namespace pinion::transport
