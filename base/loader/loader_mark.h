// Tells with no lock and no call that no shared object has been loaded since a moment.
//
// The loader appends to a list, so it is enough to look at what was then the last entry. That entry
// must not go away. So a mark is set only on an object that the program would never unload: one
// that came with it, or one that its MPI or Pinion loaded.
//
// When the program loads more, that mark is void, and a second one takes over: the number of times
// that the loader has called calloc. glibc's does so for the symbol versions of each object that it
// has just listed. If an allocator precedes Pinion's hooks the number stays 0, and proves nothing.
#pragma once

#include <link.h>

#include <atomic>

#include "base/range.h"

namespace pinion {

class LoaderMark {
 public:
  static const link_map* last_object();

  // `programs_last` is the last object from before Pinion's or the MPI's loading.
  void set(const link_map* programs_last);
  // Lets the object go. No other thread may be using the mark.
  void clear();

  // Moves the second mark to a moment before the caller last looked at the loaded objects.
  using Moment = uint64_t;
  static Moment now() { return callocs_.load(std::memory_order_acquire); }
  void renew(Moment before_look) {
    if (before_look != 0) renewed_.store(before_look, std::memory_order_release);
  }

  bool holds() const {
    const link_map* last = last_.load(std::memory_order_acquire);
    return (last != nullptr && __atomic_load_n(&last->l_next, __ATOMIC_RELAXED) == nullptr) ||
           renewed_.load(std::memory_order_acquire) == now();
  }

  // For the hook on calloc.
  static void note_calloc_by(const void* caller) {
    if (loader_code_.contains(address_of(caller))) [[unlikely]]
      ++callocs_;
  }

 private:
  static const Range loader_code_;  // Empty until Pinion's constructors have run.
  static inline constinit std::atomic<Moment> callocs_{0};

  std::atomic<const link_map*> last_{nullptr};
  std::atomic<Moment> renewed_{UINT64_MAX};
  void* reference_ = nullptr;
};

}  // namespace pinion
