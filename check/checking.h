// Where the hooks tell the checks of memory that is about to go.
#pragma once

#include <atomic>

#include "base/range.h"

namespace pinion::check {

// Set at the first MPI call under PINION_CHECK. Only a forked child clears it.
inline constinit std::atomic<bool> running{false};
inline bool is_running() { return running.load(std::memory_order_acquire); }

// Sets `running`, unless there is no memory for the checks.
void start();

// Both may run inside a hook, while the checks are running. `function` is a literal.
void before_block_goes(Range block, const char* function);  // Its pages may stay.
void before_pages_go(Range pages, const char* function);

}  // namespace pinion::check
