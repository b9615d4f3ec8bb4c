// Where a rank writes a payload once, for several peers to read. Each of them gets an ordinary
// packet, which names a slot of the board in place of bringing the bytes.
//
// The board only saves copies. A payload that finds no free slot goes through the peer's ring, so a
// slow reader holds up no one else.
#pragma once

#include <optional>
#include <vector>

#include "transport/shm/copy_policy.h"
#include "transport/shm/ring.h"

namespace pinion::transport::shm {

class Board {
 public:
  static constexpr size_t kSlotSize = 16 * kKiB;
  static constexpr uint32_t kSlots = 64;
  static constexpr size_t kSize = kSlots * kSlotSize;

  // Some bytes of a message that goes to several peers.
  struct Fragment {
    bool operator==(const Fragment&) const = default;

    uint64_t multicast;
    size_t position;
    size_t size;
  };

  explicit Board(std::byte* memory) : memory_(memory) {}

  // The slot that has the fragment, which it copies from `payload` if need be. The slot then stays
  // as it is until the next packet of `ring` has been read.
  std::optional<uint32_t> post(const Fragment& fragment, const Buffer& payload,
                               const RingWriter& ring);

 private:
  struct Reader {
    const RingWriter* ring;
    uint32_t packet;
  };

  std::optional<uint32_t> find(const Fragment& fragment) const;
  std::optional<uint32_t> vacate_oldest();

  std::byte* const memory_;
  StorePolicy stores_;
  uint32_t newest_ = 0;
  std::array<Fragment, kSlots> fragments_{};
  std::array<std::vector<Reader>, kSlots> readers_;
};

}  // namespace pinion::transport::shm
