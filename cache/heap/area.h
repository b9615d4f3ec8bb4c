// The memory of one arena: a part of the heap's file, mapped at a fixed place and growing upwards,
// and what the program has done to each of its pages.
//
// No address space is reserved ahead, since that would count against a limit that the program may
// set later. Only `grow` needs a lock. Nothing here allocates, so a hook may call it.
#pragma once

#include <atomic>

#include "cache/heap/heap_file.h"

namespace pinion::cache::heap {

constexpr auto kRelaxed = std::memory_order_relaxed;

// Whether the process has a limit on its address space, which the heap's gaps and the peers' heaps
// would take from the program.
bool has_address_space_limit();

class Area {
 public:
  // `room` is where it may grow, and has the file's bytes from `offset` on. `table` is room for a
  // byte for each page.
  Area(const HeapFile& file, size_t offset, Range room, uintptr_t table)
      : file_(file), offset_(offset), room_(room), table_(table), end_(room.begin) {}

  Range mapped() const { return {room_.begin, end_.load(std::memory_order_acquire)}; }

  // Maps at least `size` more bytes, and returns them. Empty if it cannot.
  Range grow(size_t size);

  // Whether the program has protected or replaced none of these pages, so that a peer would see in
  // them what the program does.
  bool is_plain(Range range) const { return has_none_of(kProtection | kReplaced, range); }
  // Whether they could serve another block as they are.
  bool is_reusable(Range range) const { return has_none_of(kChanged, range); }
  // Makes those pages exist that no transfer has used yet. A peer that touched them first would
  // place them on its own NUMA node.
  void populate(Range range);

  // The program has made such a call on whole pages.
  void note_protection(Range pages, int protection);
  void note_replaced(Range pages);
  void note_advice(Range pages, int advice);
  // Drops their contents.
  void zero(Range pages);

  // Makes free memory as it was when new. Returns the part that may be used again.
  Range reset(Range range);

  // Private pages with the same contents, or null. `install_copy` moves them into the place of the
  // shared ones; given null, it reads the file anew, which must not change meanwhile.
  std::byte* copy(Range pages) const;
  void install_copy(Range pages, std::byte* copy, bool in_child);
  // Both at once.
  void make_private(Range pages);

 private:
  // The bits of a page's byte. kProtection holds its PROT_ flags xor read and write, so that the
  // byte of an ordinary page is 0.
  enum : uint8_t { kProtection = 7, kReplaced = 8, kNotForked = 16, kNotDumped = 32 };
  enum : uint8_t { kChanged = 63, kPopulated = 64 };

  std::atomic<uint8_t>& state_of(uintptr_t address) const {
    return reinterpret_cast<std::atomic<uint8_t>*>(table_)[(address - room_.begin) >> page_shift_];
  }
  bool has_none_of(uint8_t bits, Range range) const;
  void change_states(Range pages, uint8_t cleared, uint8_t set);
  // Calls `visit(Range, state)` for each stretch of pages that are still the file's.
  template <class Visit>
  void for_each_stretch(Range pages, Visit visit) const;
  off_t offset_of(uintptr_t address) const { return offset_ + (address - room_.begin); }
  bool map(Range pages, int flags) const;
  bool read(Range pages, std::byte* to) const;
  bool punch(Range range) const;

  const HeapFile& file_;
  const size_t offset_;
  const Range room_;
  const uintptr_t table_;
  const size_t page_ = page_size();
  const int page_shift_ = __builtin_ctzl(page_);
  size_t table_size_ = 0;
  std::atomic<uintptr_t> end_;
  std::atomic<bool> is_unchanged_{true};
};

}  // namespace pinion::cache::heap
