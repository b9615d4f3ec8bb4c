// The algorithms, for a team of two or more. Each names its steps to a schedule, and ends with a
// wait. The commonest are compiled flat, since for a few bytes the calls are most of the time.
//
// Which algorithm runs, and in which order numbers are combined, follows only from the team's
// hierarchy, the root and the counts. So a result is the same on all ranks, and from run to run.
// The room that one needs is bounded, however large its buffers are, unless it says otherwise.
#pragma once

#include <span>

#include "transport/collectives/schedule.h"

namespace pinion::transport::collectives {

// How much of a buffer an algorithm takes at a time. `usual` is for host memory.
// A larger team than a node has GPUs seldom uses them, and needs small steps to keep its deeper
// tree busy.
inline size_t step_of(const Team& team, size_t usual) {
  constexpr int kMostGpus = 16;
  return team.may_use_gpus && team.size <= kMostGpus ? 8 * kMiB : usual;
}

// Long enough to hide a rendezvous, which keeps a rank from running ahead of the next one.
inline size_t segment_of(const Team& team) { return step_of(team, 256 * kKiB); }

// The part of a buffer that belongs to a rank. It is called only while the algorithm's function
// runs.
using Blocks = std::function<Buffer(int rank)>;

void barrier(Schedule& schedule);
void broadcast(Schedule& schedule, const Buffer& buffer, int root);

// In these three, `own` is null if this rank's block stays in its place. Only the root has blocks.
void gather(Schedule& schedule, const Buffer* own, const Blocks& in, int root);
void scatter(Schedule& schedule, const Blocks& out, const Buffer* own, int root);
// All ranks must give the same sizes.
void allgather(Schedule& schedule, const Buffer* own, const Blocks& in);

// All ranks must agree on `skips_empty_blocks`.
void alltoall(Schedule& schedule, const Blocks& out, const Blocks& in, bool skips_empty_blocks);
// All ranks must take this way, if one does.
void alltoall_in_place(Schedule& schedule, const Blocks& blocks, bool skips_empty_blocks);
// For a rank whose `out` may be the memory of `in`, while the others take `alltoall`. MPI does not
// allow that, but Open MPI does. It needs room for the largest block.
void alltoall_aliased(Schedule& schedule, const Blocks& out, const Blocks& in,
                      bool skips_empty_blocks);

// The blocks are by the places in the lists. A negative rank there is passed over.
void exchange_with_neighbours(Schedule& schedule, std::span<const int> targets, const Blocks& out,
                              std::span<const int> sources, const Blocks& in);

// Arrays of the elements of the schedule's reducer.
struct Operands {
  uintptr_t input;  // May be `output`.
  uintptr_t output;
  size_t count;
};

void allreduce(Schedule& schedule, const Operands& operands);
// Part of that: for an operation that commutes, on elements that fit a flag.
void allreduce_few(Schedule& schedule, const Operands& operands);
void scan(Schedule& schedule, const Operands& operands, bool exclusive);

// For an operation that commutes. In the first, only the root has an output. In the second, each
// rank gets the elements from its place in `starts` to the next.
void reduce(Schedule& schedule, const Operands& operands, int root);
void reduce_scatter(Schedule& schedule, const Operands& operands, std::vector<size_t> starts);

}  // namespace pinion::transport::collectives
