// The collectives, in their blocking, nonblocking and persistent forms. Pinion performs those that
// carried.h declares, where it can; the native MPI performs the rest.

#include "interpose/mpi/abi/implement.h"
#include "interpose/mpi/collectives/carried.h"
#include "interpose/mpi/staging/staged_call.h"

namespace pinion::mpi::PINION_ABI {
namespace {

template <class Signature>
[[gnu::noinline]] int carry_staged(Call call, const Words& words) {
  StagedCall staged(call, words);
  if (const int error = staged.prepare()) return error;
  const auto carried = carry(staged.call(), read<Signature>(staged.call(), staged.words()));
  return staged.complete(carried ? *carried : forward_words(staged.call(), staged.words()));
}

template <Call call, class Signature>
[[gnu::always_inline]] inline int carry_or_forward(const Words& words) {
  if (needs_staged_call(call)) return carry_staged<Signature>(call, copy_of<call>(words));
  if (const auto carried = carry(call, read<Signature, call>(words))) return *carried;
  return forward_words<call>(words);
}

template <Call call, class Signature>
void set_carried(CallTable& table) {
  set<call, carry_or_forward<call, Signature>>(table);
  if constexpr (has_large_form(call)) set_carried<large_form(call), Signature>(table);
}

template <Call blocking, class Signature>
void set_forms(CallTable& table) {
  constexpr Call kPersistent = collective_form(blocking, Form::kPersistent);
  constexpr Call kExtension = collective_form(blocking, Form::kExtension);
  set_forwarded<blocking, Signature>(table);
  set_forwarded<collective_form(blocking, Form::kNonblocking), Signature, Completion::kRequest>(
      table);
  set_forwarded<kPersistent, Signature, Completion::kPersistent>(table);
  table[index_of(kExtension)] = table[index_of(kPersistent)];
  call_specs[index_of(kExtension)] = call_specs[index_of(kPersistent)];
}

// The same, where Pinion may perform the blocking form.
template <Call blocking, class Signature>
void set_carried_forms(CallTable& table) {
  set_forms<blocking, Signature>(table);
  set_carried<blocking, Signature>(table);
}

}  // namespace

void implement_collectives(CallTable& table) {
  set_forwarded<Call::Barrier, Barrier>(table);
  set_carried<Call::Barrier, Barrier>(table);
  set_carried_forms<Call::Bcast, Bcast>(table);
  set_carried_forms<Call::Reduce, Reduce>(table);
  set_carried_forms<Call::Allreduce, Allreduce>(table);
  set_carried_forms<Call::Allgather, Allgather<Elements>>(table);
  set_carried_forms<Call::Alltoall, Alltoall<Elements>>(table);
  set_carried_forms<Call::Alltoallv, Alltoall<Blocks>>(table);

  set_forms<Call::Gather, Gather<Elements>>(table);
  set_forms<Call::Gatherv, Gather<Blocks>>(table);
  set_forms<Call::Scatter, Scatter<Elements>>(table);
  set_forms<Call::Scatterv, Scatter<Blocks>>(table);
  set_forms<Call::Allgatherv, Allgather<Blocks>>(table);
  set_forms<Call::Alltoallw, Alltoall<TypedBlocks<Counts>>>(table);
  set_forms<Call::Scan, Allreduce>(table);
  set_forms<Call::Exscan, Exscan>(table);
  set_forms<Call::Reduce_scatter, ReduceScatter>(table);
  set_forms<Call::Reduce_scatter_block, ReduceScatterBlock>(table);
  set_forms<Call::Neighbor_allgather, NeighborAllgather<Elements>>(table);
  set_forms<Call::Neighbor_allgatherv, NeighborAllgather<Blocks>>(table);
  set_forms<Call::Neighbor_alltoall, NeighborAlltoall<Elements>>(table);
  set_forms<Call::Neighbor_alltoallv, NeighborAlltoall<Blocks>>(table);
  set_forms<Call::Neighbor_alltoallw, NeighborAlltoall<TypedBlocks<const Aint*>>>(table);
}

}  // namespace pinion::mpi::PINION_ABI
