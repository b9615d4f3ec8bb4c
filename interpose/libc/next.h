// The definition of a libc function that comes after Pinion's: glibc's, or another preload's.
#pragma once

#include <dlfcn.h>

#include <atomic>
#include <cerrno>

#include "interpose/export.h"

namespace pinion::interpose {

// Looked up on first use, because hooks fire before any constructor.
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
    const int saved_errno = errno;
    auto* function = reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name_));
    function_.store(function, std::memory_order_relaxed);
    errno = saved_errno;
    return function;
  }

  const char* name_;
  std::atomic<Function*> function_{nullptr};
};

}  // namespace pinion::interpose
