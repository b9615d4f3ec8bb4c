// Decides when to wake the progress thread of one peer on the node.
//
// A wake-up takes some microseconds from the peer's program. So the peer is woken only for what it
// alone can move on: at once if it is waiting in a call of the native MPI's, and after a while if
// it is computing, since it may be about to call MPI anyway.
#pragma once

#include <optional>

#include "transport/presence.h"
#include "transport/shm/ring.h"

namespace pinion::transport::shm {

class Waker {
 public:
  explicit Waker(Presence& peer) : peer_(peer) {}

  Presence& peer() const { return peer_; }

  // After each packet that has gone into `out`.
  void on_sent(const RingWriter& out, Urgency urgency) {
    if (urgency != Urgency::kNone) [[unlikely]]
      on_urgent(out, urgency);
    wake_if_asleep();
  }

  void wake_if_asleep() {
    if (peer_.asleep.load(std::memory_order_relaxed)) [[unlikely]]
      wake_program();
  }

  // Call it now and then while this rank waits. It wakes the peer if that would help.
  void look(const RingWriter& out, const RingReader& in, Clock::time_point now);

  // For a peer whose program sleeps in a wait, and now has something to do.
  void wake_program() {
    if (peer_.asleep.exchange(false)) peer_.program_bell.ring();
  }

 private:
  void on_urgent(const RingWriter& out, Urgency urgency);
  bool is_needed(const RingWriter& out, const RingReader& in, Clock::duration stall);

  Presence& peer_;
  // The numbers of the last packets of either urgency, or nothing once those have been read.
  std::optional<uint32_t> last_rts_;
  std::optional<uint32_t> last_request_;
  uint32_t packets_ = 0;  // Both ways, at `stalled_since_`.
  bool was_in_native_ = false;
  Clock::time_point stalled_since_;
  Clock::time_point next_ring_;
};

}  // namespace pinion::transport::shm
