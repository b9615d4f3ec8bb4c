// Finds objects by the memory that they concern, from any thread and from inside a hook.
//
// Its lock is never held across the allocator or the loader, so a hook that runs under one of their
// locks may wait for it. A signal handler that interrupts the holder finds nothing.
#pragma once

#include <array>
#include <bit>
#include <map>
#include <mutex>

#include "base/spin_lock.h"

namespace pinion::check {

template <class Object>
class SpanIndex {
  using Level = std::multimap<uintptr_t, std::pair<Range, Object*>>;

 public:
  using Entry = typename Level::iterator;

  Entry add(Range span, Object& object) {
    Level spare{{span.begin, {span, &object}}};
    const Hold hold(lock_);
    used_.fetch_or(uint64_t{1} << level_of(span));
    return levels_[level_of(span)].insert(spare.extract(spare.begin()));
  }

  void remove(Entry entry) {
    typename Level::node_type node;  // Freed only after the lock is released.
    const Hold hold(lock_);
    const int level = level_of(entry->second.first);
    node = levels_[level].extract(entry);
    if (levels_[level].empty()) used_.fetch_and(~(uint64_t{1} << level));
  }

  // Whether `test(Object&)` holds for an object whose span overlaps `range`. `test` runs under the
  // lock.
  template <class Test>
  bool any_of(Range range, Test test) {
    if (used_.load() == 0 || holding) return false;
    const Hold hold(lock_);
    for (uint64_t rest = used_.load(); rest != 0; rest &= rest - 1) {
      const int level = std::countr_zero(rest);
      const uintptr_t first = range.begin - std::min(range.begin, UINTPTR_MAX >> (63 - level));
      for (auto at = levels_[level].lower_bound(first);
           at != levels_[level].end() && at->first < range.end; ++at) {
        if (at->second.first.overlaps(range) && test(*at->second.second)) return true;
      }
    }
    return false;
  }

 private:
  class Hold {
   public:
    explicit Hold(SpinLock& lock) : lock_(lock) {
      holding = true;
      std::atomic_signal_fence(std::memory_order_seq_cst);
      lock_.lock();
    }
    Hold(const Hold&) = delete;
    Hold& operator=(const Hold&) = delete;
    ~Hold() {
      lock_.unlock();
      std::atomic_signal_fence(std::memory_order_seq_cst);
      holding = false;
    }

   private:
    SpinLock& lock_;
  };

  // Spans of a like size share a level, which bounds how far before a range a search must start.
  static int level_of(Range span) { return std::bit_width(span.size() | 1) - 1; }

  static inline constinit thread_local volatile bool holding = false;
  SpinLock lock_;
  std::atomic<uint64_t> used_{0};
  std::array<Level, 64> levels_;
};

}  // namespace pinion::check
