// The collectives that Pinion performs, in all their forms.
//
// All ranks must agree on who performs a call. So Pinion declines only for a reason that all of
// them share, or for an argument that the native MPI will refuse before it communicates.
#pragma once

#include "interpose/mpi/collectives/collective.h"
#include "interpose/mpi/collectives/signatures.h"

namespace pinion::mpi::PINION_ABI {

// Each returns the call's result, or nothing if it leaves the call to the native MPI. The buffers
// are in host memory, unless the call has a device.
using Carried = std::optional<int>;

// In carried_moves.cc.
Carried carry(const CollectiveCall& call, const Barrier& given);
Carried carry(const CollectiveCall& call, const Bcast& given);
template <class Side>
Carried carry(const CollectiveCall& call, const Gather<Side>& given);
template <class Side>
Carried carry(const CollectiveCall& call, const Scatter<Side>& given);
template <class Side>
Carried carry(const CollectiveCall& call, const Allgather<Side>& given);
template <class Side>
Carried carry(const CollectiveCall& call, const Alltoall<Side>& given);
template <class Side>
Carried carry(const CollectiveCall& call, const NeighborAllgather<Side>& given);
template <class Side>
Carried carry(const CollectiveCall& call, const NeighborAlltoall<Side>& given);

// In carried_reductions.cc.
Carried carry(const CollectiveCall& call, const Reduce& given);
Carried carry(const CollectiveCall& call, const Allreduce& given);
Carried carry(const CollectiveCall& call, const Scan& given);
Carried carry(const CollectiveCall& call, const Exscan& given);
Carried carry(const CollectiveCall& call, const ReduceScatterBlock& given);
Carried carry(const CollectiveCall& call, const ReduceScatter& given);

}  // namespace pinion::mpi::PINION_ABI
