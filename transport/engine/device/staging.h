// Divides a staging buffer among messages by their size, and fairly among peers: none gets more
// than its share of the whole, or more than three quarters of what the others have left. So a peer
// that is slow to take its data holds up no other.
#pragma once

#include <map>
#include <optional>

#include "transport/engine/packets.h"

namespace pinion::transport {

class Staging {
 public:
  // Parts start at multiples of this. Of a message's pieces, all but the last end at one too.
  static constexpr size_t kGranule = 256;

  explicit Staging(size_t capacity) : capacity_(capacity), free_(capacity), holes_{{0, capacity}} {}

  // Exactly `size` bytes. Nothing while the peer has to wait.
  std::optional<Part> take(Peer peer, size_t size) {
    const size_t held = held_by(peer);
    const size_t taken = round_up(size, kGranule);
    if (held > 0 && held + taken > share_of(held)) return std::nullopt;
    const auto hole =
        std::ranges::find_if(holes_, [&](const auto& each) { return each.second >= taken; });
    if (hole == holes_.end()) return std::nullopt;
    const auto [position, room] = *hole;
    holes_.erase(hole);
    if (room > taken) holes_.emplace(position + taken, room - taken);
    held_[peer] += taken;
    free_ -= taken;
    return Part{position, size};
  }

  // Room for the next piece of `size` bytes. Three pieces fit a share: one is being filled, one is
  // on its way, and one is being emptied.
  std::optional<Part> take_piece(Peer peer, size_t size) {
    const size_t held = held_by(peer);
    size = std::min(size, std::max(round_down(share_of(held) / 3, kGranule), kGranule));
    if (held == 0) {
      size_t largest = kGranule;
      for (const auto& [position, room] : holes_) largest = std::max(largest, room);
      size = std::min(size, largest);
    }
    return take(peer, size);
  }

  void give_back(Peer peer, Part part) {
    size_t size = round_up(part.size, kGranule);
    free_ += size;
    if ((held_[peer] -= size) == 0) held_.erase(peer);
    if (const auto after = holes_.extract(part.position + size)) size += after.mapped();
    const auto hole = holes_.emplace(part.position, size).first;
    if (hole == holes_.begin()) return;
    auto& [position, room] = *std::prev(hole);
    if (position + room != part.position) return;
    room += size;
    holes_.erase(hole);
  }

 private:
  size_t held_by(Peer peer) const {
    const auto found = held_.find(peer);
    return found == held_.end() ? 0 : found->second;
  }

  size_t share_of(size_t held) const {
    const size_t holders = held_.size() + (held == 0 ? 1 : 0);
    return std::min(capacity_ / holders, free_ + held) / 4 * 3;
  }

  const size_t capacity_;
  size_t free_;
  std::map<size_t, size_t> holes_;  // Their sizes, by position.
  std::map<Peer, size_t> held_;
};

}  // namespace pinion::transport
