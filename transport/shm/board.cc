#include "transport/shm/board.h"

namespace pinion::transport::shm {

std::optional<uint32_t> Board::post(const Fragment& fragment, const Buffer& payload,
                                    const RingWriter& ring) {
  std::optional<uint32_t> slot = find(fragment);
  if (!slot) {
    slot = vacate_oldest();
    if (!slot) return std::nullopt;
    fragments_[*slot] = fragment;
    stores_.pack(payload, fragment.position, fragment.size, memory_ + *slot * kSlotSize);
  }
  readers_[*slot].push_back({&ring, ring.packets() + 1});
  return slot;
}

std::optional<uint32_t> Board::find(const Fragment& fragment) const {
  for (uint32_t age = 0; age < kSlots; ++age) {
    const uint32_t slot = (newest_ - age) % kSlots;
    if (fragments_[slot] == fragment) return slot;
  }
  return std::nullopt;
}

// A slot that is still unread is passed over in the next call.
std::optional<uint32_t> Board::vacate_oldest() {
  newest_ = (newest_ + 1) % kSlots;
  std::vector<Reader>& readers = readers_[newest_];
  std::erase_if(readers, [](const Reader& each) { return each.ring->has_been_read(each.packet); });
  return readers.empty() ? std::optional(newest_) : std::nullopt;
}

}  // namespace pinion::transport::shm
