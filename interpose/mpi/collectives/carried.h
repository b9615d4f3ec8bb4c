// The blocking collectives that Pinion performs on a communicator within one node.
//
// All ranks must agree on who performs a call. So Pinion declines only for a reason that all of
// them share, or for an argument that the native MPI will refuse before it communicates.
#pragma once

#include "interpose/mpi/native/arguments.h"

namespace pinion::mpi::PINION_ABI::own {

Performer barrier;
Performer broadcast;
Performer reduce;
Performer allreduce;
Performer allgather;
Performer alltoall;
Performer alltoall_v;

}  // namespace pinion::mpi::PINION_ABI::own
