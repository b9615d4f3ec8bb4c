// A library to preload: Pinion's hooks, witnesses, pool and cache, over io_uring's fixed buffers.
// Those pin pages as verbs do, and go stale in the same way, but at native speed and with no
// device.
//
// The functions are weak, so that a program links without the library. All are thread-safe.
#pragma once

#include <stddef.h>

#ifdef __cplusplus
#define PINNING_API extern "C" __attribute__((visibility("default")))
#else
#define PINNING_API __attribute__((weak))
#endif

// Returns a sentence on the witnesses, or null if this machine refuses io_uring.
PINNING_API const char* pinning_start(void);

// Each copies between `memory`, through its registration, and `plain`, which is not registered.
// Memory that cannot be pinned is simply copied, as the transport would.
PINNING_API void pinning_read(const void* memory, void* plain, size_t size);
PINNING_API void pinning_write(void* memory, const void* plain, size_t size);

PINNING_API void* pinning_pool_allocate(size_t size);

// One of the counters of the statistics.
PINNING_API long pinning_counter(const char* name);
