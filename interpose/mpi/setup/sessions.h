// What MPI_Init and MPI_Finalize have to do with sessions.
#pragma once

#include "interpose/mpi/runtime/runtime.h"

namespace pinion::mpi::PINION_ABI {

// On a communicator of this rank alone.
Runtime* start_local_runtime(Comm alone);

// For a world below MPI_THREAD_MULTIPLE. A session may have a higher thread level.
void bias_lock_unless_sessions();

// The private communicator of the open sessions' runtime, or MPI_COMM_WORLD if there are none.
Comm comm_after_finalize();

// After MPI_Finalize: ends its runtime, and gives any open session one of its own.
void leave_runtime_to_sessions();

}  // namespace pinion::mpi::PINION_ABI
