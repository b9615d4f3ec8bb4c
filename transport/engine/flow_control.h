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
      : outbox_(outbox), small_(small), held_back_(peers), asked_(peers) {}

  // The sender's side.
  bool allows_eager(Peer to, size_t size) const { return size <= small_ || !held_back_[to]; }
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
  std::vector<bool> held_back_;  // By peer: it has asked this rank to hold back.
  std::vector<bool> asked_;      // By peer: this rank has asked it to hold back.
  std::vector<Peer> to_release_;
};

}  // namespace pinion::transport
