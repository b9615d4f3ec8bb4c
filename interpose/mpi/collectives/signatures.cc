// Which buffers of a collective matter on this rank.
//
// Programs give receive counts that are only bounds. So an output is Flow::kUpdated, and keeps its
// old contents, unless the call is sure to fill it.

#include "interpose/mpi/collectives/signatures.h"

#include "interpose/mpi/collectives/topology.h"

namespace pinion::mpi::PINION_ABI {
namespace {

// This rank's place in the call. All is zero for a null communicator, which the native MPI reports.
struct CommInfo {
  CommInfo(CallBuffers& buffers, Comm handle) : comm(handle) {
    if (comm == native.no_comm || comm == Comm{}) return;
    int flag = 0;
    buffers.owner = comm;
    native.Comm_test_inter(comm, &flag);
    native.Comm_rank(comm, &rank);
    native.Comm_size(comm, &size);
    inter = flag != 0;
    peers = size;
    if (inter) native.Comm_remote_size(comm, &peers);
  }

  bool is_root(int root) const { return root == (inter ? kRoot : rank); }
  // Whether this rank has a share of its own to give to the root, or to get from it.
  bool has_share(int root) const { return !inter || root >= 0; }

  Comm comm;
  bool inter = false;
  int rank = 0;
  int size = 0;
  int peers = 0;
};

Neighbours neighbours_of(CallBuffers& buffers, Comm comm) {
  const CommInfo info(buffers, comm);
  return info.size > 0 && !info.inter ? neighbours_in(comm) : Neighbours{};
}

Peers peers_of(const std::vector<int>& ranks) { return {static_cast<int>(ranks.size()), ranks}; }

// Adds a buffer with a block for each peer.
void add_side(CallBuffers& buffers, Flow flow, const Elements& each, int peers) {
  buffers.add(flow, each, peers);
}
void add_side(CallBuffers& buffers, Flow flow, const auto& blocks, int peers) {
  buffers.add_blocks(flow, blocks, {peers});
}

// The flow of `in`, whose blocks are filled from the ranks' `out`.
Flow flow_of(const Elements& out, const Elements& in) {
  const bool alike = out.count.value == in.count.value && out.type == in.type;
  return alike && !is_in_place(out.data) ? Flow::kWritten : Flow::kUpdated;
}
Flow flow_of(const auto& /*out*/, const auto& /*in*/) { return Flow::kUpdated; }

// This rank gives and gets so many elements. In place, the receive buffer holds all that it gives.
void add_operands(CallBuffers& buffers, const auto& operands, long long given, long long got,
                  Flow flow = Flow::kWritten) {
  const bool in_place = is_in_place(operands.out);
  buffers.add(Flow::kRead, operands.out, given, operands.type);
  buffers.add(in_place ? Flow::kUpdated : flow, operands.in, in_place ? given : got, operands.type);
}

}  // namespace

void Bcast::describe(CallBuffers& buffers) const {
  const CommInfo info(buffers, comm);
  if (info.is_root(root)) return buffers.add(Flow::kRead, elements);
  if (info.has_share(root)) buffers.add(Flow::kWritten, elements);
}

template <class Side>
void Gather<Side>::describe(CallBuffers& buffers) const {
  const CommInfo info(buffers, comm);
  if (info.has_share(root) && !is_in_place(out.data)) buffers.add(Flow::kRead, out);
  if (!info.is_root(root)) return;
  add_side(buffers, info.has_share(root) ? flow_of(out, in) : Flow::kUpdated, in, info.peers);
}

template <class Side>
void Scatter<Side>::describe(CallBuffers& buffers) const {
  const CommInfo info(buffers, comm);
  if (info.is_root(root)) add_side(buffers, Flow::kRead, out, info.peers);
  if (info.has_share(root) && !is_in_place(in.data)) buffers.add(Flow::kUpdated, in);
}

template <class Side>
void Allgather<Side>::describe(CallBuffers& buffers) const {
  const CommInfo info(buffers, comm);
  if (!is_in_place(out.data)) buffers.add(Flow::kRead, out);
  add_side(buffers, flow_of(out, in), in, info.peers);
}

template <class Side>
void Alltoall<Side>::describe(CallBuffers& buffers) const {
  const CommInfo info(buffers, comm);
  if (!is_in_place(out.data)) add_side(buffers, Flow::kRead, out, info.peers);
  add_side(buffers, flow_of(out, in), in, info.peers);
}

template <class Side>
void NeighborAllgather<Side>::describe(CallBuffers& buffers) const {
  const Neighbours around = neighbours_of(buffers, this->comm);
  buffers.add(Flow::kRead, this->out, around.targets.empty() ? 0 : 1);
  buffers.add_blocks(Flow::kUpdated, this->in, peers_of(around.sources));
}

template <class Side>
void NeighborAlltoall<Side>::describe(CallBuffers& buffers) const {
  const Neighbours around = neighbours_of(buffers, this->comm);
  buffers.add_blocks(Flow::kRead, this->out, peers_of(around.targets));
  buffers.add_blocks(Flow::kUpdated, this->in, peers_of(around.sources));
}

void Reduce::describe(CallBuffers& buffers) const {
  const CommInfo info(buffers, comm);
  const long long count = buffers.use(operands.count);
  if (is_in_place(operands.out) && !info.is_root(root)) return;
  add_operands(buffers, operands, info.has_share(root) ? count : 0, info.is_root(root) ? count : 0);
}

void Allreduce::describe(CallBuffers& buffers) const {
  if (comm != native.no_comm && comm != Comm{}) buffers.owner = comm;
  const long long count = buffers.use(operands.count);
  add_operands(buffers, operands, count, count);
}

void Exscan::describe(CallBuffers& buffers) const {
  const CommInfo info(buffers, comm);
  const long long count = buffers.use(operands.count);
  add_operands(buffers, operands, count, count, info.rank == 0 ? Flow::kUpdated : Flow::kWritten);
}

void ReduceScatterBlock::describe(CallBuffers& buffers) const {
  const CommInfo info(buffers, comm);
  const long long count = buffers.use(operands.count);
  add_operands(buffers, operands, count * info.size, count);
}

void ReduceScatter::describe(CallBuffers& buffers) const {
  const CommInfo info(buffers, comm);
  const Counts& counts = operands.count;
  buffers.use(counts, info.size);
  if (counts.start == nullptr || info.size == 0) return;
  long long total = 0;
  for (int i = 0; i < info.size; ++i) total += counts[i];
  add_operands(buffers, operands, total, counts[info.rank]);
}

template struct Gather<Elements>;
template struct Gather<Blocks>;
template struct Scatter<Elements>;
template struct Scatter<Blocks>;
template struct Allgather<Elements>;
template struct Allgather<Blocks>;
template struct Alltoall<Elements>;
template struct Alltoall<Blocks>;
template struct Alltoall<TypedBlocks<Counts>>;
template struct NeighborAllgather<Elements>;
template struct NeighborAllgather<Blocks>;
template struct NeighborAlltoall<Elements>;
template struct NeighborAlltoall<Blocks>;
template struct NeighborAlltoall<TypedBlocks<const Aint*>>;

}  // namespace pinion::mpi::PINION_ABI
