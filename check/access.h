// Asks the kernel whether host memory can be used, without touching it.
#pragma once

#include <optional>

#include "check/footprint.h"

namespace pinion::check {

struct Obstacle {
  uintptr_t address;  // The footprint has a byte in the gap or the mapping that starts here.
  const char* state;  // Such as "not mapped".
};

// Nothing if all of `footprint` can be read, and with `writing` written; or if that cannot be told.
std::optional<Obstacle> find_obstacle(const Footprint& footprint, bool writing);

}  // namespace pinion::check
