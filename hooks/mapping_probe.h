// Finds one mapping without reading /proc/self/maps, for kernels before 6.11, which cannot be
// asked. That listing takes milliseconds in a large process, and this some dozens of quick system
// calls.
#pragma once

#include "hooks/mappings.h"

namespace pinion::hooks {

// The mapping at `address`, or none if that is unmapped or a device's. Nothing if this cannot tell,
// as for huge pages and the main thread's stack. A mapping of a file counts as accessible.
std::optional<std::vector<Vma>> probe_mapping(uintptr_t address);

}  // namespace pinion::hooks
