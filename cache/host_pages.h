// Remembers the pages of live malloc blocks that the CUDA driver has reported as host memory. Each
// such record is a Fact.
//
// A fact ends when its block is freed. It also ends at any mmap, since an address can become device
// memory only through a new mapping. That covers a block whose free or munmap passed no hook.
//
// The table has a fixed size, and each page has one possible place, so a new fact may evict
// another.
#pragma once

#include <vector>

#include "base/range.h"
#include "hooks/large_blocks.h"
#include "hooks/releases.h"

namespace pinion::cache {

class HostPages {
 public:
  bool contains(uintptr_t address) const {
    if (facts_.empty()) return false;
    const Fact& fact = facts_[place_of(address)];
    return fact.page == address / kGranule && fact.mappings == hooks::mappings_made.load() &&
           is_live_around(fact.block, address);
  }

  // The live block that holds `address`, if a fact at hand names it; otherwise empty.
  Range known_block(uintptr_t address) const {
    if (facts_.empty()) return {};
    for (const Range block : {facts_[place_of(address)].block, last_block_}) {
      if (is_live_around(block, address)) return block;
    }
    return {};
  }

  // `mappings` is hooks::mappings_made from before the driver was asked.
  void add(uintptr_t address, Range block, uint64_t mappings) {
    facts_.resize(kPlaces);
    facts_[place_of(address)] = {address / kGranule, block, mappings};
    last_block_ = block;
  }

 private:
  static constexpr size_t kGranule = 4 * kKiB;  // No system has smaller pages.
  static constexpr size_t kPlaces = 2039;  // A prime, as buffers often lie a power of two apart.

  struct Fact {
    uintptr_t page = 0;
    Range block;
    uint64_t mappings = 0;
  };

  static size_t place_of(uintptr_t address) { return address / kGranule % kPlaces; }
  static bool is_live_around(Range block, uintptr_t address) {
    return block.contains(address) && hooks::large_blocks.is_live(block);
  }

  std::vector<Fact> facts_;  // Empty in a process without a driver.
  Range last_block_;
};

}  // namespace pinion::cache
