// The arguments of the collectives, as the profile and the checks need them.
#pragma once

#include <optional>

#include "interpose/mpi/collectives/signatures.h"

namespace pinion::mpi::PINION_ABI {

struct Amount {
  long long count = 0;
  Datatype type{};
};

// The block for one rank.
inline Amount amount_for(const Elements& each, int = 0) { return {each.count.value, each.type}; }
inline Amount amount_for(const Blocks& blocks, int rank) {
  return {blocks.counts.start ? blocks.counts[rank] : -1, blocks.type};
}
template <class Displacements>
Amount amount_for(const TypedBlocks<Displacements>& blocks, int rank) {
  if (blocks.counts.start == nullptr || blocks.types == nullptr) return {-1};
  return {blocks.counts[rank], blocks.types[rank]};
}

// Calls `visit.template operator()<Signature>(Call)` for every form of every collective.
template <class Visit>
void for_each_collective(Visit visit) {
  const auto forms = [&]<class Signature>(Call blocking) {
    for (size_t form = 0; form <= static_cast<size_t>(Form::kExtension); ++form) {
      visit.template operator()<Signature>(static_cast<Call>(index_of(blocking) + form));
    }
  };
  for (const Call call :
       {Call::Barrier, Call::Ibarrier, Call::Barrier_init, Call::X_Barrier_init}) {
    visit.template operator()<Barrier>(call);
  }
  forms.template operator()<Bcast>(Call::Bcast);
  forms.template operator()<Gather<Elements>>(Call::Gather);
  forms.template operator()<Gather<Blocks>>(Call::Gatherv);
  forms.template operator()<Scatter<Elements>>(Call::Scatter);
  forms.template operator()<Scatter<Blocks>>(Call::Scatterv);
  forms.template operator()<Allgather<Elements>>(Call::Allgather);
  forms.template operator()<Allgather<Blocks>>(Call::Allgatherv);
  forms.template operator()<Alltoall<Elements>>(Call::Alltoall);
  forms.template operator()<Alltoall<Blocks>>(Call::Alltoallv);
  forms.template operator()<Alltoall<TypedBlocks<Counts>>>(Call::Alltoallw);
  forms.template operator()<Reduce>(Call::Reduce);
  for (const Call call : {Call::Allreduce, Call::Scan, Call::Exscan}) {
    forms.template operator()<Allreduce>(call);
  }
  forms.template operator()<ReduceScatterBlock>(Call::Reduce_scatter_block);
  forms.template operator()<ReduceScatter>(Call::Reduce_scatter);
  forms.template operator()<NeighborAllgather<Elements>>(Call::Neighbor_allgather);
  forms.template operator()<NeighborAllgather<Blocks>>(Call::Neighbor_allgatherv);
  forms.template operator()<NeighborAlltoall<Elements>>(Call::Neighbor_alltoall);
  forms.template operator()<NeighborAlltoall<Blocks>>(Call::Neighbor_alltoallv);
  forms.template operator()<NeighborAlltoall<TypedBlocks<const Aint*>>>(Call::Neighbor_alltoallw);
}

}  // namespace pinion::mpi::PINION_ABI
