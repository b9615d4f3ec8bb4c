// The constructors of datatypes, as MPI_Type_get_envelope names them.
#pragma once

#include <array>

namespace pinion::mpi {

enum class Combiner {
  kNamed,
  kDup,
  kContiguous,
  kVector,
  kHvector,
  kIndexed,
  kHindexed,
  kIndexedBlock,
  kHindexedBlock,
  kStruct,
  kSubarray,
  kDarray,
  kF90Real,
  kF90Complex,
  kF90Integer,
  kResized,
  kValueIndex,
  kUnknown,
};

// The order of MPI_COMBINER_NAMED and its followers in Open MPI's ABI and in MPICH's. The three
// that occur twice have an _INTEGER form, from the days of 32-bit Fortran addresses.
inline constexpr auto kOlderCombinerOrder = [] {
  using enum Combiner;
  return std::array{kNamed,      kDup,        kContiguous, kVector,        kHvector,
                    kHvector,    kIndexed,    kHindexed,   kHindexed,      kIndexedBlock,
                    kStruct,     kStruct,     kSubarray,   kDarray,        kF90Real,
                    kF90Complex, kF90Integer, kResized,    kHindexedBlock, kValueIndex};
}();

}  // namespace pinion::mpi
