#include "transport/engine/contests.h"

namespace pinion::transport {

// The short time lets a native call that is about to return do so. The long one is for an arbiter
// that is blocked unannounced: a thread that was in its call before another posted the receive.
std::optional<Clock::duration> Contests::patience() const {
  using namespace std::chrono_literals;
  if (!has_news_) return std::nullopt;
  return blocked_arbiters_ > 0 ? Clock::duration(50us) : Clock::duration(1s);
}

void Contests::release_senders(Clock::time_point now) {
  const auto limit = patience();
  if (!limit) return;
  if (!since_) since_ = now;
  if (now - *since_ < *limit) return;
  has_news_ = false;
  since_.reset();
  for (const auto& [context, messages] : matcher_.contested()) release_senders_among(messages);
}

// Pairs the messages with receives as if the other matcher had taken none of those.
void Contests::release_senders_among(const Matcher::Contested& messages) {
  std::map<std::pair<int, int>, Transfer*> unpaired;  // The first, by accepted source and tag.
  messages.for_each([&](UnexpectedMessage& message) {
    Transfer** earliest = nullptr;
    for (const int source : {message.envelope.source, Envelope::kAny}) {
      for (const int tag : {message.envelope.tag, Envelope::kAny}) {
        Transfer* const first = matcher_.first_receive({message.envelope.context, source, tag});
        Transfer*& next = unpaired.try_emplace({source, tag}, first).first->second;
        if (next && (!earliest || next->post_order < (*earliest)->post_order)) earliest = &next;
      }
    }
    if (earliest == nullptr) return;
    *earliest = matcher_.receive_after(**earliest);
    release_sender(message);
  });
}

void Contests::release_sender(UnexpectedMessage& message) {
  if (const uint64_t id = std::exchange(message.synchronous_id, 0)) {
    outbox_.send(message.peer, {id, message.size, 0, kFin});
  } else if (message.rendezvous && !message.spool) {
    spooler_.remove(message);
    spooler_.add(message, UnexpectedMessage::Waitlist::kPromised);
  }
}

}  // namespace pinion::transport
