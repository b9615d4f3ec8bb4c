// The collectives within a node, for a team of two or more. The team holds their outcome.
//
// Which algorithm runs, and in which order numbers are combined, follows only from the size of the
// team, the root and the bytes. So a result is the same on all ranks, and from run to run.
#pragma once

#include <functional>

#include "transport/collectives/team.h"

namespace pinion::transport::collectives {

struct Reduction {
  ReduceFunction* combine;
  const std::byte* input;  // May be `output`.
  std::byte* output;
  size_t size;
};

// The part of a buffer that belongs to a rank.
using Blocks = std::function<Buffer(int rank)>;

void barrier(Team& team);
void broadcast(Team& team, const Buffer& buffer, int root);

// Only the root has an output.
void reduce(Team& team, const Reduction& reduction, int root);
void allreduce(Team& team, const Reduction& reduction);

// The blocks have one size and are evenly spaced. If `own` is null, this rank's block is in `in`
// already.
void allgather(Team& team, const Buffer* own, const Blocks& in);

// With `in_place`, `out` may be the memory of `in`.
void alltoall(Team& team, const Blocks& out, const Blocks& in, bool in_place);

}  // namespace pinion::transport::collectives
