// Tells, without a lock or a function call, that no shared object has been loaded since the mark
// was set.
//
// The loader appends to a list, so it is enough to check that the entry which was last then is
// still last. That entry must stay loaded. So the mark is set only on an object that the program
// would never unload: one that was loaded with the program, or by the native MPI or Pinion.
//
// Once the program loads another object, that mark is void, and a second one takes over: the number
// of times that the loader has called calloc. glibc's loader calls calloc for the symbol versions
// of each object that it adds to the list. If another allocator precedes Pinion's hooks, the number
// stays 0 and proves nothing.
#pragma once

#include <link.h>

#include <atomic>

#include "base/range.h"

namespace pinion {

class LoaderMark {
 public:
  static const link_map* last_object();

  // Sets the first mark. `programs_last` is the object that was last in the list before Pinion or
  // the native MPI loaded any.
  void set(const link_map* programs_last);
  // Removes the first mark, and drops the reference to its object. No other thread may be using the
  // mark.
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
