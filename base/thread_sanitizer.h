// Tells ThreadSanitizer, in a program that was built with it, about Pinion's locks.
//
// ThreadSanitizer sees Pinion's calls of memcpy and malloc, but not its atomics. Without these
// calls it would report a race between two threads that drive the engine in turn.
#pragma once

// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" [[gnu::weak, gnu::visibility("default")]] void __tsan_acquire(void* lock);
extern "C" [[gnu::weak, gnu::visibility("default")]] void __tsan_release(void* lock);
// NOLINTEND(bugprone-reserved-identifier)

namespace pinion::thread_sanitizer {

inline bool is_present() { return __tsan_acquire != nullptr; }

inline void acquired(void* lock) {
  if (is_present()) [[unlikely]]
    __tsan_acquire(lock);
}

inline void releasing(void* lock) {
  if (is_present()) [[unlikely]]
    __tsan_release(lock);
}

}  // namespace pinion::thread_sanitizer
