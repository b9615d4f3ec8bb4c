// Turns a datatype into a layout, by asking the native MPI how the type was made.
//
// The cost follows the description of the type, however deep that is: there is no recursion, and a
// member that occurs several times gets one layout.
#pragma once

#include <functional>
#include <optional>

#include "base/data/layout.h"
#include "interpose/mpi/abi/abi.h"

namespace pinion::mpi::PINION_ABI {

struct FlatType {
  Layout::Ref layout;
  ptrdiff_t extent;
  bool predefined;
  bool prepared = false;  // See Datatypes::prepare.
};

// Gives the types that have been flattened before.
using FindFlatType = std::function<std::optional<FlatType>(Datatype)>;

// These call the native MPI. They return nothing if a constructor is one that Pinion does not know.
std::optional<FlatType> flatten(Datatype type, const FindFlatType& find);

// For a type with one member, which is given.
std::optional<FlatType> flatten_around(Datatype type, const FlatType& member);

// For a derived type whose layout is given.
std::optional<FlatType> with_layout(Datatype type, Layout::Ref layout);

}  // namespace pinion::mpi::PINION_ABI
