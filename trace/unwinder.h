// Takes backtraces, less Pinion's own frames at their inner end.
//
// libunwind is loaded at run time and privately, so its _Unwind_* functions do not replace those
// that the program uses. It is many times faster than the linked-in unwinder of libgcc, but may
// lock and allocate.
#pragma once

#include <array>
#include <span>

#include "trace/format.h"

namespace pinion::trace {

using Frames = std::span<const uintptr_t>;  // Return addresses, the innermost first.

class Backtrace {
 public:
  // May run inside a hook: from glibc 2.35, libgcc finds a frame's tables without a lock.
  static Backtrace in_hook() { return Backtrace(false); }
  // By libunwind, if that is in use.
  static Backtrace here() { return Backtrace(true); }

  Frames frames() const { return {&addresses_[first_], std::min(count_ - first_, kMostFrames)}; }

 private:
  static constexpr size_t kMostOwnFrames = 32;

  explicit Backtrace(bool may_lock);

  std::array<uintptr_t, kMostOwnFrames + kMostFrames> addresses_;
  size_t first_ = 0;
  size_t count_ = 0;
};

// Loads libunwind for `Backtrace::here`. False if it is not installed.
bool use_libunwind();

// Call it when a library has been loaded in the place of another. libunwind caches the layout of a
// frame by code address for good, and would misread the new code's frames.
void stop_using_libunwind();

// Whether `address` lies in the object that Pinion is linked into.
bool is_own_code(uintptr_t address);

}  // namespace pinion::trace
