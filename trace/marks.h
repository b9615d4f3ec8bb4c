// Fixed tables of what was last done to ranges of memory. A mark may be crowded out, and is then
// simply not known. Everything here may run inside a hook, on any thread; all zeros is empty.
#pragma once

#include <bit>
#include <optional>

#include "base/range.h"
#include "trace/stack_table.h"

namespace pinion::trace {

struct Mark {
  Range range;
  uint64_t stamp = 0;          // Orders the marks of all tables.
  const char* name = nullptr;  // Of the function that was called; a literal.
  uint64_t detail = 0;         // Its meaning depends on the table: see Journal.
  Stack stack = Stack::kNone;
  StackId written_as = 0;  // The stack's id, if it is in the trace file already.
};

// A sequence lock for which nobody waits. During a write, a second writer gives up, and a reader
// gets an empty mark.
class MarkCell {
 public:
  void store(const Mark& mark);
  Mark load() const;

 private:
  using Words = std::array<uint64_t, sizeof(Mark) / sizeof(uint64_t)>;

  std::atomic<uint64_t> version_;
  std::array<std::atomic<uint64_t>, std::tuple_size_v<Words>> words_;
};

// Finds a mark by any address within it. A range is filed under its size's power of two and its
// start in that unit, so a look-up tries three places for each size that has occurred.
class MarkIndex {
 public:
  void add(const Mark& mark);
  void remove(Range range);

  // The mark with just that range.
  std::optional<Mark> find(Range range) const;
  // The latest mark that contains `address`. It skips most marks of fewer than `least_size` bytes.
  std::optional<Mark> find(uintptr_t address, size_t least_size) const;

 private:
  static constexpr int kBits = 15;

  static int level_of(size_t size) { return std::bit_width(size | 1) - 1; }
  static size_t place(uintptr_t unit, int level) { return hash_bits(unit << 6 | level, kBits); }
  static size_t place(Range range) {
    return place(range.begin >> level_of(range.size()), level_of(range.size()));
  }

  std::atomic<uint64_t> levels_;
  std::array<MarkCell, 1 << kBits> cells_;
};

// The last marks, in order.
class MarkRing {
 public:
  void add(const Mark& mark) { cells_[count_.fetch_add(1) % cells_.size()].store(mark); }

  // Of the marks that overlap `range` and are later than `stamp`: the earliest for which `is_final`
  // holds, or else the latest.
  std::optional<Mark> find(Range range, uint64_t stamp, bool (*is_final)(const Mark&)) const;

 private:
  std::atomic<uint64_t> count_;
  std::array<MarkCell, 256> cells_;
};

}  // namespace pinion::trace
