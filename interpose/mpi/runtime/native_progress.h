// Keeps Pinion's transfers moving while the rank is in the native MPI.
//
// Open MPI, and MPICH from 4.3 on, run a callback in their progress engines. With any other MPI
// the rank shows its peers that it is in a native MPI call, and they wake its progress thread.
#pragma once

namespace pinion::mpi::PINION_ABI {

// For a runtime that has a lane. Adds a note to it.
void start_progress();

bool has_progress_hook();

// Before the native MPI's MPI_Finalize, which in MPICH waits until every callback has ended.
void prepare_progress_for_finalize();

}  // namespace pinion::mpi::PINION_ABI
