// Slows the senders of a rank whose unmatched messages pile up.
//
// Past a budget the rank asks each peer that adds to the pile to send all but small messages by
// rendezvous, which waits for the receive. Small ones stay eager, because programs count on that.
// Needs the engine's lock.
#pragma once

#include <vector>

#include "transport/engine/outbox.h"

namespace pinion::transport {

class EagerThrottle {
 public:
  static constexpr size_t kBudget = 16 * kMiB;

  // Messages of up to `small` bytes always stay eager.
  EagerThrottle(Outbox& outbox, size_t peers, size_t small)
      : outbox_(outbox), small_(small), held_back_(peers), asked_(peers), unpaced_(peers) {}

  // The sender's side.
  bool allows_eager(Peer to, size_t size) const { return size <= small_ || !held_back_[to]; }
  // For a collective's send. Now and then one is to be synchronous, so that a rank cannot run far
  // ahead in a loop of broadcasts or reduces. The native MPIs do not let it, except with small
  // messages.
  bool is_time_to_wait_for(Peer to, size_t size) {
    constexpr size_t kMostAhead = 512 * kKiB;
    constexpr size_t kSmall = 4 * kKiB;
    if (size <= kSmall || size > kMostEagerBytes || (unpaced_[to] += size) < kMostAhead)
      return false;
    unpaced_[to] = 0;
    return true;
  }
  void on_packet(Peer from, const Header& header) { held_back_[from] = header.detail != 0; }

  // The receiver's side. `held` is the size of the pile now.
  void on_arrival(Peer from, size_t held) {
    if (held <= kBudget || asked_[from]) return;
    asked_[from] = true;
    to_release_.push_back(from);
    outbox_.send(from, {0, 1, 0, kThrottle});
  }

  void on_match(size_t held) {
    for (; !to_release_.empty() && held < kBudget / 2; to_release_.pop_back()) {
      asked_[to_release_.back()] = false;
      outbox_.send(to_release_.back(), {0, 0, 0, kThrottle});
    }
  }

 private:
  Outbox& outbox_;
  const size_t small_;
  std::vector<bool> held_back_;    // By peer: it has asked this rank to hold back.
  std::vector<bool> asked_;        // By peer: this rank has asked it to hold back.
  std::vector<uint32_t> unpaced_;  // By peer: the bytes since the last such send.
  std::vector<Peer> to_release_;
};

}  // namespace pinion::transport
