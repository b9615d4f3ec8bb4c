// Flow control. A credit stands for one buffer of the receiver's shared receive queue, and a
// connection's window is the number of buffers that the receiver has set aside for it.
//
// The windows together stay within the queue, so no send meets a receiver that is not ready. A
// window grows when its sender runs out of credits, up to a fair share among the connections that
// are active. When buffers are short, the idle ones are asked to surrender theirs. Only with more
// peers than buffers do the adapter's receiver-not-ready retries come into play.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

namespace pinion::transport::verbs {

// Credits ride on packets that go the other way; this many are worth a packet of their own.
constexpr uint32_t kCreditsWorthAPacket = 64;
// It leaves a sender 256 credits at all times, as UCX's send queue does.
constexpr uint32_t kLargestWindow = 256 + kCreditsWorthAPacket;

// The sender's side of a connection.
class Credits {
 public:
  bool available() const { return own_ > 0; }
  void spend() { --own_; }

  // False if they are more than a correct peer could give.
  bool receive(uint32_t credits) {
    return credits <= kLargestWindow - own_ && (own_ += credits, true);
  }

  // Gives up all but a few, and returns how many that were.
  uint32_t surrender() {
    constexpr uint32_t kKept = 4;
    const uint32_t given = own_ - std::min(own_, kKept);
    own_ -= given;
    return given;
  }

 private:
  uint32_t own_ = 0;
};

// The receiver's side.
struct Window {
  uint32_t held() const { return size - used; }

  uint32_t size = 0;  // The credits that the peer holds, plus `used`.
  uint32_t used = 0;  // Since the last return.
  uint32_t wanted = 0;
  bool is_active = false;  // In this period.
};

// Shares the buffers out.
class Windows {
 public:
  // `peers` is how many connections there may come to be.
  Windows(size_t buffers, size_t peers)
      : buffers_(buffers),
        unconnected_(peers),
        least_(std::clamp<size_t>(buffers / 2 / std::max<size_t>(peers, 1), 1, 4)) {}

  // How many buffers must be posted.
  size_t needed() const { return std::min(committed_ + for_control(), buffers_); }
  // No more could be had.
  void limit_to(size_t buffers) { buffers_ = buffers; }

  // Most ranks have few peers beyond their node, so the first ones start large.
  void open(Window& window) {
    constexpr uint32_t kUsualFirst = 16;
    unconnected_ -= std::min<size_t>(unconnected_, 1);
    committed_ += 1 + least_;
    window.size = least_;
    window.wanted =
        std::max(kLargestWindow >> std::min<size_t>(2 * connections_++, 8), kUsualFirst);
    hand_back(window);
  }

  // `starved` says that the sender has spent its last credit on it.
  void on_packet(Window& window, bool starved) {
    ++window.used;
    ++packets_;
    if (!std::exchange(window.is_active, true)) ++active_;
    if (!starved) return;
    window.wanted = std::min(4 * window.size, kLargestWindow);
    is_short_ |= affordable(window) < window.wanted;
  }

  // False if the peer does not hold so many.
  bool on_surrender(Window& window, uint32_t credits) {
    if (credits > window.held()) return false;
    window.size -= credits;
    committed_ -= credits;
    window.wanted = least_;
    return true;
  }

  bool is_worth_a_packet(const Window& window) const {
    if (window.used == 0) return false;
    const uint32_t size = affordable(window);
    return window.held() + std::clamp(size / 2, 1U, kCreditsWorthAPacket) <= size;
  }

  // Returns the credits that the peer is to get.
  uint32_t hand_back(Window& window) {
    const uint32_t held = window.held();
    const uint32_t size = std::max(affordable(window), held);
    committed_ = committed_ - window.size + size;
    window.size = size;
    window.used = 0;
    return size - held;
  }

  // At the end of a period, call `end_period_of` for each window and then `begin_period`.
  bool is_period_over() const { return packets_ >= std::max<size_t>(1024, 4 * connections_); }
  // True if its peer is to be asked to surrender.
  bool end_period_of(Window& window) const {
    return !std::exchange(window.is_active, false) && is_short_ && window.size > 2 * 4;
  }
  void begin_period() {
    active_before_ = std::exchange(active_, 0);
    packets_ = 0;
    is_short_ = false;
  }

 private:
  // Packets that only return credits need none. Each connection has one buffer for them besides.
  size_t for_control() const { return std::min<size_t>(32, buffers_ / 4); }

  uint32_t affordable(const Window& window) const {
    const size_t for_newcomers = std::min(unconnected_ * (1 + least_), buffers_ * 3 / 4);
    const size_t usable = buffers_ - std::min(buffers_, for_control() + for_newcomers);
    const size_t spare = usable - std::min(usable, committed_);
    const size_t wanted = std::min<size_t>(window.wanted, window.size + spare);
    const size_t sharers = std::max({active_, active_before_, size_t{1}});
    return std::max(wanted * sharers <= usable ? wanted : usable / sharers, least_);
  }

  size_t buffers_;
  size_t unconnected_;
  const size_t least_;
  size_t connections_ = 0;
  size_t committed_ = 0;
  size_t packets_ = 0;
  size_t active_ = 0;
  size_t active_before_ = 0;
  bool is_short_ = false;
};

}  // namespace pinion::transport::verbs
