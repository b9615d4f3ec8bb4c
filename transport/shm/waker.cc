#include "transport/shm/waker.h"

namespace pinion::transport::shm {
namespace {

using namespace std::chrono_literals;

// How long a peer that computes is left alone. The time is short if the peer owes data or its ring
// is full, since the native MPI's own queues might not hold this rank up then. It is longer for an
// RTS, which would wait on the native MPI too.
constexpr Clock::duration kPatienceWithDebt = 25us;
constexpr Clock::duration kPatienceWithRts = 100us;

// A thread that was woken may have found the engine locked, so the bell rings again, ever more
// seldom.
constexpr Clock::duration kShortestPause = 50us;
constexpr int kPauseFactor = 3;

bool is_unread(std::optional<uint32_t>& packet, const RingWriter& out) {
  if (packet && out.has_been_read(*packet)) packet.reset();
  return packet.has_value();
}

}  // namespace

void Waker::on_urgent(const RingWriter& out, Urgency urgency) {
  const bool is_rts = urgency == Urgency::kIfReceiving;
  (is_rts ? last_rts_ : last_request_) = out.packets();
  if (peer_.is_in_native() && (!is_rts || peer_.has(Presence::kReceives)) && !peer_.is_attended()) {
    peer_.thread_bell.ring();
    next_ring_ = Clock::now() + kShortestPause;
  }
}

void Waker::look(const RingWriter& out, const RingReader& in, Clock::time_point now) {
  const uint32_t packets = out.packets() + in.packets();
  if (packets != std::exchange(packets_, packets)) {
    stalled_since_ = now;
    next_ring_ = std::min(next_ring_, now + kShortestPause);
  }
  // A peer that has entered the native MPI can now do more than when the bell last rang.
  const bool in_native = peer_.is_in_native();
  if (!std::exchange(was_in_native_, in_native) && in_native) {
    stalled_since_ = std::max(stalled_since_, now - kPatienceWithRts);
    next_ring_ = std::min(next_ring_, now + kShortestPause);
  }
  if (peer_.asleep.load(std::memory_order_relaxed) && in.has_backlog()) wake_program();
  const Clock::duration stall = now - stalled_since_;
  if (now < next_ring_ || !is_needed(out, in, stall) || peer_.is_attended()) return;
  peer_.thread_bell.ring();
  next_ring_ = now + std::max(kShortestPause, kPauseFactor * stall);
}

bool Waker::is_needed(const RingWriter& out, const RingReader& in, Clock::duration stall) {
  const bool in_native = peer_.is_in_native();
  if (!in_native && stall < kPatienceWithDebt) return false;
  if (in.has_backlog()) return true;
  if (!in_native && peer_.has(Presence::kFlooded)) return false;
  if (out.has_backlog() || is_unread(last_request_, out)) return true;
  const bool overdue = stall >= kPatienceWithRts;
  if (in_native && overdue) return is_unread(last_rts_, out) || peer_.has(Presence::kUnmatchedRts);
  return (in_native || overdue) && is_unread(last_rts_, out) && peer_.has(Presence::kReceives);
}

}  // namespace pinion::transport::shm
