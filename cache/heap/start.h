// Starts the process's shared heap.
#pragma once

#include <string>

#include "cache/heap/heap.h"

namespace pinion::cache::heap {

// The heap while it serves the malloc family. It serves only the pool if another allocator comes
// before Pinion, since that one's `free` would get the blocks.
inline constinit std::atomic<Heap*> for_malloc{nullptr};

// Returns a sentence for the statistics: "on", or "off", with any reason.
std::string start();

// At the end of MPI. Blocks stay valid.
void stop();

// Registers the fork handlers, once. The earliest handlers are the last to run in the parent and
// the first in the child, so those of the program then see private memory on both sides.
void prepare_for_forks();

}  // namespace pinion::cache::heap
