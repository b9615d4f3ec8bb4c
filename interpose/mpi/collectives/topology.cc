#include "interpose/mpi/collectives/topology.h"

namespace pinion::mpi::PINION_ABI {
namespace {

void list_in_grid(Comm comm, Neighbours& found) {
  int dimensions = 0;
  native.Cartdim_get(comm, &dimensions);
  for (int dimension = 0; dimension < dimensions; ++dimension) {
    int before = 0;
    int after = 0;
    native.Cart_shift(comm, dimension, 1, &before, &after);
    found.sources.insert(found.sources.end(), {before, after});
    found.has_short_period |= before == after && before != kProcNull;
  }
  found.targets = found.sources;
}

// The lists have a spare element during the calls, so that none is a null pointer.
void list_in_graph(Comm comm, Neighbours& found) {
  int rank = 0;
  int count = 0;
  native.Comm_rank(comm, &rank);
  native.Graph_neighbors_count(comm, rank, &count);
  found.sources.resize(count + 1);
  native.Graph_neighbors(comm, rank, count, found.sources.data());
  found.sources.pop_back();
  found.targets = found.sources;
}

void list_in_distributed_graph(Comm comm, Neighbours& found) {
  int in = 0;
  int out = 0;
  int weighted = 0;
  native.Dist_graph_neighbors_count(comm, &in, &out, &weighted);
  std::vector<int> weights(std::max(in, out) + 1);
  found.sources.resize(in + 1);
  found.targets.resize(out + 1);
  native.Dist_graph_neighbors(comm, in, found.sources.data(), weights.data(), out,
                              found.targets.data(), weights.data());
  found.sources.pop_back();
  found.targets.pop_back();
}

}  // namespace

Neighbours neighbours_in(Comm comm) {
  int topology = kUndefined;
  native.Topo_test(comm, &topology);
  Neighbours found;
  found.has_topology = topology != kUndefined;
  if (topology == kCartesian) list_in_grid(comm, found);
  if (topology == kGraph) list_in_graph(comm, found);
  if (topology == kDistributedGraph) list_in_distributed_graph(comm, found);
  return found;
}

}  // namespace pinion::mpi::PINION_ABI
