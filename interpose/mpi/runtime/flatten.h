// Turns a native MPI datatype into a layout, by asking the native MPI how the type was made.
#pragma once

#include <optional>

#include "base/data/layout.h"
#include "interpose/mpi/abi/abi.h"

namespace pinion::mpi::PINION_ABI {

struct FlatType {
  Layout::Ref layout;
  ptrdiff_t extent;
  bool predefined;
};

// Nothing if a constructor is one that Pinion does not know. Calls the native MPI.
std::optional<FlatType> flatten(Datatype type);

}  // namespace pinion::mpi::PINION_ABI
