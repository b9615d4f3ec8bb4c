// Keeps a rank in Pinion for a moment before one kind of native MPI call, where the progress thread
// had work during the last such call. It is for native MPIs without a progress hook.
//
// The thread shares its core with the rank, which spins in the native MPI, and the kernel gives
// each only half of it. So a transfer that the program's own thread takes up in time is much the
// faster.
#pragma once

#include <atomic>

#include "interpose/mpi/runtime/runtime.h"

namespace pinion::mpi::PINION_ABI {

// Several threads may use one at once, and then at worst linger once too often or too seldom.
class Linger {
 public:
  void before_call() {
    if (patience_.load(kRelaxed) == Clock::duration::zero()) return;
    if (const unsigned pause = pause_.load(kRelaxed)) return pause_.store(pause - 1, kRelaxed);
    const unsigned next_pause = next_pause_.load(kRelaxed);
    if (drive(patience_.load(kRelaxed))) return next_pause_.store(next_pause / 2, kRelaxed);
    patience_.store({}, kRelaxed);
    pause_.store(next_pause, kRelaxed);
    next_pause_.store(std::min(2 * next_pause + 1, kLongestPause), kRelaxed);
  }

  // A peer that comes later than twice the thread's work leaves the thread its share of the core.
  void after_call(Clock::duration threads_work) {
    if (threads_work == Clock::duration::zero()) return;
    patience_.store(std::clamp(2 * threads_work, kSilence, kMostPatience), kRelaxed);
  }

 private:
  static constexpr auto kRelaxed = std::memory_order_relaxed;
  static constexpr Clock::duration kSilence = std::chrono::microseconds(15);
  static constexpr Clock::duration kMostPatience = std::chrono::milliseconds(2);
  static constexpr unsigned kLongestPause = 1023;

  // Waits up to `patience` for a peer that needs this rank, and then goes on while things move.
  // False if none came.
  static bool drive(Clock::duration patience) {
    using transport::Presence;
    const transport::Engine& engine = runtime->engine.unguarded();
    const uint64_t urgent_packets = engine.urgent_packets();
    const Clock::time_point start = Clock::now();
    Clock::time_point deadline = start + patience;
    bool needed = false;
    while (runtime->presence.has(Presence::kReceives | Presence::kTransfers)) {
      const bool has_transfers = runtime->presence.has(Presence::kTransfers);
      const bool happened = runtime->poll();
      const Clock::time_point now = Clock::now();
      needed |= happened && (has_transfers || engine.urgent_packets() != urgent_packets);
      if (needed && happened) deadline = std::min(now + kSilence, start + 3 * kMostPatience);
      if (now > deadline) break;
    }
    return needed;
  }

  std::atomic<Clock::duration> patience_{};
  // After lingering in vain, so many calls go without. It doubles each time.
  std::atomic<unsigned> pause_{0};
  std::atomic<unsigned> next_pause_{0};
};

}  // namespace pinion::mpi::PINION_ABI
