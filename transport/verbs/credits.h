// Flow control for one connection: a credit stands for one buffer of the peer's receive queue.
//
// That queue is shared, so the receiver steers each connection's window towards a fair share of it,
// by handing back more or fewer credits than were used. Only when there are too many connections
// for even the smallest window do the adapter's receiver-not-ready retries come into play.
#pragma once

#include <algorithm>
#include <cstdint>

namespace pinion::transport::verbs {

class Credits {
 public:
  static constexpr uint32_t kSmallestWindow = 4;  // The window of a new connection.
  static constexpr uint32_t kLargestWindow = 32;

  // A quarter of the buffers is left for new connections, and for packets that only return credits.
  static uint32_t fair_window(size_t buffers, size_t connections) {
    return std::clamp<size_t>(buffers * 3 / 4 / connections, kSmallestWindow, kLargestWindow);
  }

  // The sender's side.
  bool available() const { return own_ > 0; }
  void spend() { --own_; }
  // Adds credits that the peer has returned. False if they are more than a correct peer could
  // return.
  bool receive(uint32_t credits) {
    return credits <= kLargestWindow - own_ && (own_ += credits, true);
  }

  // The receiver's side.
  void on_packet() { ++used_; }
  // Credits ride on packets that go the other way; this many are worth a packet of their own.
  bool worth_returning(uint32_t window) const {
    return used_ >= window_ / 2 && window_ - used_ <= window / 2;
  }
  uint32_t hand_back(uint32_t window) {
    const uint32_t held = window_ - used_;
    window_ = std::max(window, held);
    used_ = 0;
    return window_ - held;
  }

 private:
  uint32_t own_ = kSmallestWindow;
  // The credits that the peer holds, plus those that it has used since the last return.
  uint32_t window_ = kSmallestWindow;
  uint32_t used_ = 0;
};

}  // namespace pinion::transport::verbs
