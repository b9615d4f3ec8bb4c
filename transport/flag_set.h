// The lines through which the ranks of a node meet in a barrier or a small reduction. A rank writes
// only its own flags, and any number of others poll them in place. They start as zeros.
#pragma once

#include <array>
#include <atomic>

#include "base/range.h"

namespace pinion::transport {

// A value of a few words shares the line of its sequence number.
struct alignas(2 * kCacheLine) Flag {
  static constexpr size_t kCapacity = 504;

  std::atomic<uint32_t> sequence;  // The collective's number, from 1. Stored last.
  uint32_t size;
  std::array<std::byte, kCapacity> value;
};

// What one rank has for one communicator.
struct FlagSet {
  // Towards the top of the hierarchy, and back.
  enum Direction : uint8_t { kUp, kDown };

  // No rank can be more than one collective ahead of another, so two flags take turns.
  Flag& flag(Direction direction, uint32_t sequence) { return flags[direction][sequence % 2]; }

  std::atomic<uint32_t> users;  // Its owner and its readers, until each frees the communicator.
  std::array<std::array<Flag, 2>, 2> flags;
};

// A rank's further communicators use messages.
using FlagSets = std::array<FlagSet, 64>;

}  // namespace pinion::transport
