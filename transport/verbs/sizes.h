// How much memory the lane may pin for itself, from the limits that apply to this rank.
#pragma once

#include <algorithm>

#include "base/locked_memory.h"
#include "base/system.h"
#include "transport/verbs/record.h"

namespace pinion::transport::verbs {

struct Sizes {
  // What mlx5 pins for a send queue, by its provider's source.
  static constexpr size_t kBytesPerRequest = 512;
  static constexpr uint32_t kShallowQueue = 64;
  static constexpr uint32_t kDeepQueue = 256;

  // The least comes to 2.5 MiB, which leaves most of the usual `ulimit -l` of 8 MiB to the cache.
  static Sizes for_this_node(int local_ranks) {
    const size_t own_ram = sysconf(_SC_PHYS_PAGES) * page_size() / local_ranks;
    const size_t budget = std::min(locked_memory_limit().value_or(SIZE_MAX) / 4, own_ram / 32);
    const size_t receives = std::clamp<size_t>(budget / kSlotSize, 256, 4096);
    const bool is_ample = receives >= 512;
    return {receives, is_ample ? size_t{128} : size_t{64}, is_ample ? receives / 64 : 0};
  }

  // With connections to so many peers.
  size_t most_pinned(size_t peers) const {
    const size_t deep = std::min(peers, deep_connections);
    return (most_receive_slots + send_slots) * kSlotSize +
           (deep * kDeepQueue + (peers - deep) * kShallowQueue) * kBytesPerRequest;
  }

  size_t most_receive_slots;  // They are pinned as the connections come to need them.
  size_t send_slots;
  size_t deep_connections;  // So many have the deep send queue.
};

}  // namespace pinion::transport::verbs
