// Which parts of a range of addresses are blocks, and which are free. It touches none of that
// memory, and never calls malloc, so it can be locked across a fork. Not thread-safe.
#pragma once

#include <array>
#include <map>
#include <memory_resource>
#include <optional>
#include <set>
#include <utility>

#include "base/list.h"
#include "base/range.h"

namespace pinion::cache::heap {

class Arena {
 public:
  enum State : uint8_t {
    kIdle,   // Free, but it still has the pages of a former block.
    kEmpty,  // Free, and it reads as zeros.
    kLive,
  };

  struct Extent {
    Range range;
    State state = kEmpty;
    size_t usable = 0;  // 0 unless the program may free it. The rest is padding, or room to grow.
    Link<Extent> by_age{};
  };

  Arena();
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;

  // Takes in free memory, and merges it with neighbours in the same state.
  void add(Range range, State state);

  // Makes a block of the smallest free extent in that state that has room. Null if there is none.
  Extent* allocate(size_t size, size_t alignment, State from);

  // Null unless a block holds that address.
  Extent* block_around(uintptr_t address);

  // Where the free memory that follows a block ends.
  uintptr_t end_of_room_after(const Extent& block) const;
  // Takes some of that into the block.
  void extend(Extent& block, uintptr_t end);

  // These three return a range that then is no part of the arena, until it is added again.
  Range remove(Extent& block);
  static Range cut_tail(Extent& block, uintptr_t end) {
    return {end, std::exchange(block.range.end, end)};
  }
  // About `size` bytes of what has been idle longest, with the empty memory that shares its pages.
  Range remove_oldest(size_t size);

  size_t idle_bytes() const { return idle_bytes_; }

 private:
  using Extents = std::pmr::map<uintptr_t, Extent>;  // By start.

  Extents::iterator around(uintptr_t address);
  void insert_free(Range range, State state);
  void erase_free(Extents::iterator place);
  // Removes a part of one free extent.
  void carve(Range part);

  std::pmr::unsynchronized_pool_resource nodes_;
  Extents extents_{&nodes_};
  // The size and the start of each free extent, by State.
  std::array<std::pmr::set<std::pair<size_t, uintptr_t>>, 2> by_size_;
  List<Extent, &Extent::by_age> idle_;
  size_t idle_bytes_ = 0;
};

}  // namespace pinion::cache::heap
