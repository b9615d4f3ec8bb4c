// Interns backtraces in a fixed space. Everything here may run inside a hook, on any thread.
//
// All zeros is an empty table, so it needs no constructor and touches only the pages that it uses.
#pragma once

#include <atomic>

#include "trace/unwinder.h"

namespace pinion::trace {

enum class Stack : uint32_t { kNone = 0 };

class StackTable {
 public:
  static constexpr size_t kCapacity = 1 << 16;  // No Stack is greater.

  // kNone for no frames, and once the table is full.
  Stack intern(Frames frames);
  Frames frames_of(Stack stack) const;

 private:
  static constexpr size_t kWords = 24 * kCapacity;  // 12 MiB.

  // 0, or where in `words_` a stack lies and how long it is. The frames are written before this
  // entry.
  std::array<std::atomic<uint32_t>, kCapacity> places_;
  std::atomic<size_t> used_;
  std::array<uintptr_t, kWords> words_;
};

}  // namespace pinion::trace
