// Slots that travel between two ranks with their payloads: the reader of one keeps it, and uses it
// for a payload of its own.
//
// A core that has just read a line can write it without a second trip to the other core, on
// processors that hand a modified line over whole. In the ring, each line has to be taken back from
// the reader first. A rank that holds no slot uses the ring, so no slot ever has to be returned.
#pragma once

#include <array>
#include <bit>
#include <optional>

#include "transport/shm/ring.h"

namespace pinion::transport::shm {

class Shuttles {
 public:
  // Each rank starts with the slots of its own ring. Both must agree on which of them `is_first`.
  Shuttles(const RingWriter& out, const RingReader& in, bool is_first)
      : halves_{(is_first ? out.shuttles() : in.shuttles()).data(),
                (is_first ? in.shuttles() : out.shuttles()).data()},
        held_(run(is_first ? 0 : kPerHalf, out.shuttles().size())) {}

  // The first of enough neighbouring slots that this rank holds. Both ranks take the lowest, which
  // keeps a few in constant use.
  std::optional<uint32_t> find(size_t size) const {
    constexpr uint64_t kLastOfFirstHalf = uint64_t{1} << (kPerHalf - 1);
    uint64_t starts = held_;
    for (size_t have = kSize; have < size; have += kSize) starts &= starts >> 1 & ~kLastOfFirstHalf;
    return starts == 0 ? std::nullopt : std::optional<uint32_t>(std::countr_zero(starts));
  }

  std::byte* start_of(uint32_t slot) const {
    return halves_[slot / kPerHalf] + slot % kPerHalf * kSize;
  }

  void give_away(uint32_t slot, size_t size) { held_ &= ~run(slot, size); }
  // Once their payload has been read.
  void keep(uint32_t slot, size_t size) { held_ |= run(slot, size); }

 private:
  static constexpr size_t kSize = kPrefetchSpan;
  static constexpr uint32_t kPerHalf = 32;
  static_assert(RingShape{0, RingShape::kMostBytes}.shuttle_bytes() <= kPerHalf * kSize);

  static uint64_t run(uint32_t first, size_t size) {
    return ((uint64_t{1} << (size + kSize - 1) / kSize) - 1) << first;
  }

  std::array<std::byte*, 2> halves_;
  uint64_t held_;  // A bit for each slot.
};

}  // namespace pinion::transport::shm
