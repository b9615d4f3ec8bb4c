// The definition of a libc function that comes after Pinion's: glibc's, or another preload's.
#pragma once

#include <atomic>

#include "base/loader/loaded_objects.h"

namespace pinion {

// Looked up on first use, because hooks fire before any constructor. The look-up neither allocates
// nor locks, so that first use may be in a signal handler.
template <class Function>
class Next {
 public:
  explicit constexpr Next(const char* name) : name_(name) {}

  // Null until it has been looked up.
  Function* known() const { return function_.load(std::memory_order_relaxed); }

  Function* get() {
    Function* function = known();
    return function ? function : look_up();
  }

 private:
  [[gnu::noinline]] Function* look_up() {
    auto* function = reinterpret_cast<Function*>(next_libc_definition(name_));
    function_.store(function, std::memory_order_relaxed);
    return function;
  }

  const char* name_;
  std::atomic<Function*> function_{nullptr};
};

}  // namespace pinion
