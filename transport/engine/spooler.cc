#include "transport/engine/spooler.h"

namespace pinion::transport {
namespace {

using namespace std::chrono_literals;

// The limit for all spools together. A message that the native MPI would buffer may exceed it.
constexpr size_t kMostSpooledBytes = 64 * kMiB;

// The limit for spools that are made while the rank computes.
constexpr size_t kMostSpooledWhileAway = 4 * kMiB;

// How long a rank stands still before it spools a message that the native MPI is not known to
// buffer. A program that needed one such spool will need more, so the time shrinks with each. The
// cause may also have been one slow rank, so the time is reset after a while.
constexpr Clock::duration kFirstStandstill = 2s;
constexpr Clock::duration kLeastStandstill = 1ms;
constexpr Clock::duration kPatienceReturnsAfter = 30s;

// Of the time between two calls of `take_due`, at most this counts as waiting. The rest was spent
// computing.
constexpr Clock::duration kLongestStep = 10ms;
// A program that is away from MPI this long may be waiting for the sender in some other way.
constexpr Clock::duration kLongAbsence = 500ms;

}  // namespace

Spooler::Waitlist& Spooler::list_for(UnexpectedMessage::Waitlist waitlist) {
  using enum UnexpectedMessage::Waitlist;
  return waitlist == kAtOnce ? at_once_ : waitlist == kPromised ? promised_ : others_;
}

void Spooler::add(UnexpectedMessage& message, UnexpectedMessage::Waitlist waitlist) {
  if (waitlist == UnexpectedMessage::Waitlist::kOther && message.size > kMostSpooledBytes) return;
  message.waitlist = waitlist;
  list_for(waitlist).push_back(message);
}

void Spooler::remove(UnexpectedMessage& message) {
  const UnexpectedMessage::Waitlist list =
      std::exchange(message.waitlist, UnexpectedMessage::Waitlist::kNone);
  if (list == UnexpectedMessage::Waitlist::kNone) return;
  list_for(list).remove(message);
  waited_ = {};
  last_look_.reset();
}

UnexpectedMessage* Spooler::next() const {
  if (!at_once_.empty()) return at_once_.front();
  if (!promised_.empty()) return promised_.front();
  UnexpectedMessage* other = others_.front();
  return other && bytes_ + other->size <= kMostSpooledBytes ? other : nullptr;
}

Clock::duration Spooler::patience_for(const UnexpectedMessage& message) const {
  constexpr size_t kBytesPerNanosecond = 8;
  const Clock::duration copy = 20us + std::chrono::nanoseconds(message.size / kBytesPerNanosecond);
  return message.waitlist == UnexpectedMessage::Waitlist::kOther ? copy + standstill_patience_
                                                                 : copy;
}

std::optional<Clock::duration> Spooler::time_until_due() const {
  const UnexpectedMessage* message = next();
  if (message == nullptr) return std::nullopt;
  return std::min(patience_for(*message) - waited_, kLongestStep);
}

UnexpectedMessage* Spooler::take_due(Clock::time_point now, bool waiting) {
  UnexpectedMessage* message = next();
  if (message == nullptr) return nullptr;
  const bool promised = message->waitlist != UnexpectedMessage::Waitlist::kOther;
  const bool at_once =
      message->waitlist == UnexpectedMessage::Waitlist::kAtOnce && bytes_ < kMostSpooledWhileAway;
  if (now >= patience_ends_) standstill_patience_ = kFirstStandstill;
  const Clock::duration step = now - std::exchange(last_look_, now).value_or(now);
  if (waiting) waited_ += std::min(step, kLongestStep);
  const bool due = waiting ? waited_ >= patience_for(*message)
                           : at_once || (promised && step >= kLongAbsence && bytes_ == 0);
  if (!due) return nullptr;

  remove(*message);
  Deliveries::Block data(static_cast<std::byte*>(std::malloc(message->size)));
  if (!data) return nullptr;  // The message waits for its receive, as MPI allows.
  if (!promised) {
    if (now >= patience_ends_) patience_ends_ = now + kPatienceReturnsAfter;
    standstill_patience_ = std::max(standstill_patience_ / 8, kLeastStandstill);
  }
  Spool& spool = unattached_.emplace_back();
  spool.place = std::prev(unattached_.end());
  spool.transfer.buffer = Buffer::of(data.get(), message->size);
  spool.data = std::move(data);
  bytes_ += message->size;
  message->spool = &spool;
  return message;
}

void Spooler::attach(Spool& spool, Transfer& receive) {
  spool.receive = &receive;
  attached_.splice(attached_.end(), unattached_, spool.place);
  progress();
}

bool Spooler::progress() {
  return 0 < attached_.remove_if([this](Spool& spool) {
    if (!spool.transfer.done()) return false;
    Transfer& receive = *spool.receive;
    if (spool.transfer.failure) {
      receive.fail(*spool.transfer.failure);
    } else if (receive.memory.device) {
      deliveries_.start(receive, std::move(spool.data));
    } else {
      receive.store(0, {spool.data.get(), receive.accepted_size()});
      receive.finish();
    }
    bytes_ -= spool.transfer.buffer.size;
    return true;
  });
}

}  // namespace pinion::transport
