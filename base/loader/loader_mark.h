// Tells with no lock and no call that no shared object has been loaded since a moment.
//
// The loader appends to a list, so it is enough to look at what was then the last entry. That entry
// must not go away. So a mark is set only on an object that the program would never unload: one
// that came with it, or one that its MPI or Pinion loaded.
#pragma once

#include <link.h>

#include <atomic>

namespace pinion {

class LoaderMark {
 public:
  static const link_map* last_object();

  // `programs_last` is the last object from before Pinion's or the MPI's loading.
  void set(const link_map* programs_last);
  // Lets the object go. No other thread may be using the mark.
  void clear();

  bool holds() const {
    const link_map* last = last_.load(std::memory_order_acquire);
    return last != nullptr && __atomic_load_n(&last->l_next, __ATOMIC_RELAXED) == nullptr;
  }

 private:
  std::atomic<const link_map*> last_{nullptr};
  void* reference_ = nullptr;
};

}  // namespace pinion
