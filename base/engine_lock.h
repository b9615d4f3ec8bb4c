// The one lock around the engine, its lanes and the registration cache.
//
// Unless the program calls MPI from several threads at once, its thread (the owner) competes only
// with Pinion's own threads (the visitors), which come rarely. The lock is then biased: the owner
// takes it with plain loads and stores, and a visitor pays for the ordering with a membarrier call.
// An atomic exchange would make every MPI call wait for the previous message's cache miss.
//
// A biased lock that is taken twice does not hang, so a mistake would go unseen. Two tools check
// the rules instead: Clang's thread-safety analysis in the lint, by the macros below, and
// assertions in the builds that define PINION_CHECK_LOCKS.
#pragma once

#include <atomic>
#include <concepts>
#include <cstdlib>

#include "base/log.h"
#include "base/spin_lock.h"

#ifdef __clang__
#define PINION_ANALYSIS(...) __attribute__((__VA_ARGS__))
#else
#define PINION_ANALYSIS(...)
#endif

// For functions and lambdas: the caller must hold the engine's lock, or must not.
#define PINION_NEEDS_LOCK PINION_ANALYSIS(requires_capability(::pinion::engine_lock))
#define PINION_WITHOUT_LOCK PINION_ANALYSIS(locks_excluded(::pinion::engine_lock))
// For a function that is called with the lock, and returns without it.
#define PINION_RELEASES_LOCK PINION_ANALYSIS(release_capability(::pinion::engine_lock))
// For a variable that the lock covers, and for a pointer to one.
#define PINION_GUARDED PINION_ANALYSIS(guarded_by(::pinion::engine_lock))
#define PINION_POINTS_TO_GUARDED PINION_ANALYSIS(pt_guarded_by(::pinion::engine_lock))

namespace pinion {

class PINION_ANALYSIS(capability("mutex")) EngineLock {
 public:
  // Biases the lock. Call it before any use, and only if the program's threads use the lock one at
  // a time.
  void add_bias();

  // For the program's threads. Not recursive.
  [[gnu::always_inline]] void lock()
      PINION_ANALYSIS(acquire_capability(), no_thread_safety_analysis) {
    note_holding(true);
    if (!try_enter()) [[unlikely]]
      lock_contended();
  }

  [[gnu::always_inline]] void unlock()
      PINION_ANALYSIS(release_capability(), no_thread_safety_analysis) {
    note_holding(false);
    if (!is_biased()) return spin_.unlock();
    owner_inside_.store(false, std::memory_order_release);
  }

  // These abort unless the calling thread holds the lock, or does not hold it. Both do nothing
  // without PINION_CHECK_LOCKS.
  void assert_held() const { expect_holding(true); }
  void assert_not_held() const { expect_holding(false); }

  bool is_biased() const { return biased_.load(std::memory_order_relaxed); }

  // Lets several of the program's threads use the lock from now on. Any thread may call it, without
  // holding the lock.
  void remove_bias();

  // Registers the process for membarrier, which the first `try_visit` would otherwise do. That
  // takes some milliseconds unless the process has only one thread.
  void prepare_visits();

  // For a progress thread.
  bool try_visit() PINION_ANALYSIS(try_acquire_capability(true));
  bool is_wanted() const { return waiters_.load(std::memory_order_relaxed) != 0; }
  void end_visit() PINION_ANALYSIS(release_capability(), no_thread_safety_analysis) {
    note_holding(false);
    spin_.unlock();
  }

 private:
#ifdef PINION_CHECK_LOCKS
  static constexpr bool kChecked = true;
#else
  static constexpr bool kChecked = false;
#endif
  static inline constinit thread_local const EngineLock* held_by_this_thread_ = nullptr;

  void expect_holding(bool holding) const {
    if (!kChecked || (held_by_this_thread_ == this) == holding) return;
    log(LogLevel::kError, "the engine's lock is %s", holding ? "not held" : "held already");
    std::abort();
  }

  void note_holding(bool holding) const {
    expect_holding(!holding);
    if (kChecked) held_by_this_thread_ = holding ? this : nullptr;
  }

  [[gnu::always_inline]] bool try_enter() {
    if (!is_biased()) return spin_.try_lock();
    owner_inside_.store(true, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (!spin_.held() && is_biased()) [[likely]]
      return true;
    // A visitor may read this store in place of the last `unlock`'s, so it must release too.
    owner_inside_.store(false, std::memory_order_release);
    return false;
  }

  void lock_contended();
  bool order_with_owner();

  std::atomic<bool> biased_{false};
  std::atomic<bool> owner_inside_{false};
  SpinLock spin_;
  std::atomic<bool> registered_{false};
  std::atomic<uint32_t> waiters_{0};
};

// One for the process, since a thread may be in a call while one runtime replaces another.
inline constinit EngineLock engine_lock;

// Holds the engine's lock for a scope, as std::unique_lock would, in a way that the analysis can
// follow.
class PINION_ANALYSIS(scoped_lockable) EngineGuard {
 public:
  [[gnu::always_inline]] EngineGuard() PINION_ANALYSIS(acquire_capability(engine_lock)) {
    engine_lock.lock();
  }
  EngineGuard(const EngineGuard&) = delete;
  EngineGuard& operator=(const EngineGuard&) = delete;
  [[gnu::always_inline]] ~EngineGuard() PINION_ANALYSIS(release_capability()) {
    if (held_) engine_lock.unlock();
  }

  [[gnu::always_inline]] void unlock() PINION_ANALYSIS(release_capability()) {
    held_ = false;
    engine_lock.unlock();
  }
  void lock() PINION_ANALYSIS(acquire_capability()) {
    engine_lock.lock();
    held_ = true;
  }

 private:
  bool held_ = true;
};

// An object whose calls need the lock, so that Clang's analysis and the assertions check each call.
template <class T>
class Guarded {
 public:
  Guarded() = default;
  // `make()` returns the object, which need not be movable.
  template <std::invocable Make>
  explicit Guarded(Make make) : object_(make()) {}

  T* operator->() PINION_NEEDS_LOCK {
    engine_lock.assert_held();
    return &object_;
  }

  // For the calls that say they need no lock, and while only one thread knows the object.
  T& unguarded() { return object_; }
  const T& unguarded() const { return object_; }

 private:
  T object_;
};

}  // namespace pinion
