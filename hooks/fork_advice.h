// Keeps libibverbs from hiding the pages that Pinion registers from a forked child.
//
// Once the native MPI has called ibv_fork_init, each registration marks its pages MADV_DONTFORK. A
// child then crashes on the heap blocks that share those pages, and the split mappings break the
// program's mremap. Where the kernel copies pinned pages at fork, the mark is not needed.
#pragma once

#include <atomic>

namespace pinion::hooks {

// While set, the madvise hook drops this thread's MADV_DONTFORK. MADV_DOFORK passes: the native MPI
// may have marked the same pages, and libibverbs lifts the mark only at the last deregistration.
inline constinit thread_local volatile bool dropping_fork_advice = false;

// Set on an older kernel, where the mark has to stay. The cache is then emptied before a fork.
inline constinit std::atomic<bool> pins_are_kept_from_children{false};
// Set while releases have been taken from the queue but their regions are still registered.
inline constinit std::atomic<bool> invalidating{false};

}  // namespace pinion::hooks
