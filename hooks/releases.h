// The one channel from the witnesses to whoever caches: "these pages are going away".
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>

#include "base/doorbell.h"
#include "base/range.h"

namespace pinion::hooks {

struct Release {
  enum class Kind : uint8_t {
    kUnmap,    // The mapping goes, and any watch on it.
    kDiscard,  // The mapping stays, but may get other pages.
  };
  enum class Witness : uint8_t { kSymbol, kKernel };

  Range range;
  Kind kind = Kind::kUnmap;
  Witness witness = Witness::kSymbol;
};

// A bounded, unordered queue with many producers and one consumer. No one ever waits for anyone:
// a producer that a signal interrupts holds up nothing but its own slot.
class ReleaseQueue {
 public:
  static constexpr size_t kCapacity = 4096;

  // May run inside a hook: no lock, no allocation, and no system call but to ring the bell.
  void push(const Release& release);

  bool pending() const { return pending_.load(std::memory_order_acquire); }

  // For a consumer that sleeps: it asks for a ring, and then checks `pending` once more.
  Doorbell& bell() { return bell_; }
  void ring_at_next_push() {
    ring_wanted_.store(true);
    std::atomic_thread_fence(std::memory_order_seq_cst);
  }

  // Calls `visit(Release)` for everything pushed so far. An overflow is a release of everything.
  template <class Visit>
  void drain(Visit visit);

 private:
  static constexpr size_t kSlotsPerGroup = 64;

  struct Group {
    std::atomic<uint64_t> claimed{0};
    std::atomic<uint64_t> filled{0};
  };

  bool place(const Release& release);

  std::atomic<bool> pending_{false};
  std::atomic<bool> overflowed_{false};
  std::atomic<bool> ring_wanted_{false};
  Doorbell bell_;
  std::array<Group, kCapacity / kSlotsPerGroup> groups_{};
  std::array<Release, kCapacity> slots_{};
};

template <class Visit>
void ReleaseQueue::drain(Visit visit) {
  if (!pending() || !pending_.exchange(false)) return;
  if (overflowed_.exchange(false)) visit(Release{Range::everything()});
  for (size_t g = 0; g < groups_.size(); ++g) {
    if (groups_[g].filled.load() == 0) continue;
    const uint64_t taken = groups_[g].filled.exchange(0);
    for (uint64_t rest = taken; rest != 0; rest &= rest - 1) {
      visit(slots_[g * kSlotsPerGroup + std::countr_zero(rest)]);
    }
    groups_[g].claimed.fetch_and(~taken);
  }
}

// Constant-initialised and never destroyed: hooks fire before constructors and after exit.
inline constinit ReleaseQueue releases;

// Off until something caches, so that the hooks cost a process without MPI one load.
inline constinit std::atomic<bool> listening{false};

// Counts the calls of mmap while something caches, each as it returns.
inline constinit std::atomic<uint64_t> mappings_made{0};

// A symbol hook calls this before it lets the release happen. May run inside a hook.
inline void announce(Range range, Release::Kind kind) {
  if (listening.load(std::memory_order_relaxed) && !range.empty()) releases.push({range, kind});
}

}  // namespace pinion::hooks
