// What MPI_Finalize has to do with sessions.
#pragma once

#include "interpose/mpi/logic/runtime.h"

namespace pinion::mpi::PINION_ABI {

// After MPI_Finalize: ends its runtime, and gives any open session one of its own.
void leave_runtime_to_sessions();

}  // namespace pinion::mpi::PINION_ABI
