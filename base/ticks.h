// The processor's own counter of time, which is several times quicker to read than any clock. Its
// rate is constant, and must be found by comparing it with a clock.
#pragma once

#include <cstdint>

#include "base/system.h"

namespace pinion {

inline uint64_t ticks() {
#if defined(__x86_64__)
  return __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
  uint64_t count = 0;
  asm volatile("mrs %0, cntvct_el0" : "=r"(count));
  return count;
#else
  return Clock::now().time_since_epoch().count();
#endif
}

}  // namespace pinion
