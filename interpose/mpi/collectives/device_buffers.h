// Whether a collective that Pinion performs works on this rank's device buffers themselves, or on
// copies in host memory. The messages are the same either way, so each rank decides for itself.
#pragma once

#include "interpose/mpi/collectives/reductions.h"
#include "interpose/mpi/collectives/signatures.h"
#include "interpose/mpi/staging/staged_call.h"

namespace pinion::mpi::PINION_ABI {

struct Operation {
  Datatype type;
  Op operation;
};

// False if the native MPI will surely perform the call. `reduction` is null for one that only
// moves.
bool may_carry(Comm comm, const Operation* reduction, bool blocks) PINION_WITHOUT_LOCK;

// Null if the buffers must be staged.
const cache::MemoryType* device_for(const StagedCall& call, const Operation* reduction, bool blocks)
    PINION_WITHOUT_LOCK;

}  // namespace pinion::mpi::PINION_ABI
