// The blocking collectives that Pinion performs on a communicator within one node.
//
// All ranks must agree on who performs a call. So Pinion declines only for a reason that all of
// them share, or for an argument that the native MPI will refuse before it communicates.
#pragma once

#include "interpose/mpi/collectives/signatures.h"

namespace pinion::mpi::PINION_ABI {

// Each returns the call's result, or nothing if it leaves the call to the native MPI. The buffers
// are in host memory.
std::optional<int> carry(Call call, const Barrier& given);
std::optional<int> carry(Call call, const Bcast& given);
std::optional<int> carry(Call call, const Reduce& given);
std::optional<int> carry(Call call, const Allreduce& given);
std::optional<int> carry(Call call, const Allgather<Elements>& given);
std::optional<int> carry(Call call, const Alltoall<Elements>& given);
std::optional<int> carry(Call call, const Alltoall<Blocks>& given);

}  // namespace pinion::mpi::PINION_ABI
