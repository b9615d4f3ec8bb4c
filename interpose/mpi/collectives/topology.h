// The neighbours of this rank in a communicator's topology.
#pragma once

#include "interpose/mpi/runtime/communicators.h"

namespace pinion::mpi::PINION_ABI {

// Asks the native MPI, about an intracommunicator.
Neighbours neighbours_in(Comm comm) PINION_WITHOUT_LOCK;

}  // namespace pinion::mpi::PINION_ABI
