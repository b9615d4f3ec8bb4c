// The collectives, in their blocking, nonblocking and persistent forms. Pinion performs a call
// where it can (carried.h), and the native MPI performs the rest.

#include "interpose/mpi/abi/implement.h"
#include "interpose/mpi/collectives/carried.h"
#include "interpose/mpi/collectives/device_buffers.h"

namespace pinion::mpi::PINION_ABI {
namespace {

// `blocking` is the blocking form of `call` with int counts, and `last` its last argument.
constexpr CollectiveCall call_of(Call call, bool large, Call blocking, Completion completion,
                                 RequestHandle* last) {
  return {call, large ? large_form(blocking) : blocking, completion == Completion::kPersistent,
          completion == Completion::kReturn ? nullptr : last};
}

[[gnu::always_inline]] inline RequestHandle* last_of(Call call, const Words& words) {
  return word_as<RequestHandle*>(words[kCalls[index_of(call)].arguments - 1]);
}

template <class Signature>
[[gnu::noinline]] int carry_staged(Call call, Call blocking, const Words& words) {
  StagedCall staged(call, words);
  if (const int error = staged.narrow()) return error;
  const Completion completion = call_specs[index_of(call)].completion;
  CollectiveCall made = call_of(staged.call(), is_large_form(staged.call()), blocking, completion,
                                last_of(call, words));
  if (staged.has_device_buffers()) {
    const auto given = read<Signature>(call, words);
    std::optional<Operation> reduction;
    if constexpr (requires { given.operands; })
      reduction = {given.operands.type, given.operands.operation};
    const Operation* operation = reduction ? &*reduction : nullptr;
    if (may_carry(given.comm, operation, made.blocks())) {
      made.device = device_for(staged, operation, made.blocks());
      if (const int error = made.device ? kSuccess : staged.stage()) return error;
    }
  }
  if (const auto carried = carry(made, read<Signature>(staged.call(), staged.words()))) {
    return staged.complete(*carried);
  }
  if (const int error = staged.prepare_buffers_for_native()) return error;
  return staged.complete(forward_words(staged.call(), staged.words()));
}

template <Call call, Call blocking, class Signature, Completion completion>
[[gnu::always_inline]] inline int carry_or_forward(const Words& words) {
  if (needs_staged_call(call)) return carry_staged<Signature>(call, blocking, copy_of<call>(words));
  constexpr bool kLarge = is_large_form(call);
  const CollectiveCall made = call_of(call, kLarge, blocking, completion, last_of(call, words));
  const auto carried = carry(made, ArgumentReader(words, kLarge).next<Signature>());
  return carried ? *carried : forward_words<call>(words);
}

template <Call call, Call blocking, class Signature, Completion completion>
void set_form(CallTable& table) {
  set_spec<call, Signature, completion>();
  set<call, carry_or_forward<call, blocking, Signature, completion>>(table);
  if constexpr (has_large_form(call)) {
    set_form<large_form(call), blocking, Signature, completion>(table);
  }
}

template <Call blocking, class Signature>
void set_forms(CallTable& table, Call extension = collective_form(blocking, Form::kExtension)) {
  constexpr bool kIsBarrier = blocking == Call::Barrier;  // Which has no large-count forms.
  constexpr Call kNonblocking =
      kIsBarrier ? Call::Ibarrier : collective_form(blocking, Form::kNonblocking);
  constexpr Call kPersistent =
      kIsBarrier ? Call::Barrier_init : collective_form(blocking, Form::kPersistent);
  set_form<blocking, blocking, Signature, Completion::kReturn>(table);
  set_form<kNonblocking, blocking, Signature, Completion::kRequest>(table);
  set_form<kPersistent, blocking, Signature, Completion::kPersistent>(table);
  table[index_of(extension)] = table[index_of(kPersistent)];
  call_specs[index_of(extension)] = call_specs[index_of(kPersistent)];
}

}  // namespace

void implement_collectives(CallTable& table) {
  set_forms<Call::Barrier, Barrier>(table, Call::X_Barrier_init);
  set_forms<Call::Bcast, Bcast>(table);
  set_forms<Call::Gather, Gather<Elements>>(table);
  set_forms<Call::Gatherv, Gather<Blocks>>(table);
  set_forms<Call::Scatter, Scatter<Elements>>(table);
  set_forms<Call::Scatterv, Scatter<Blocks>>(table);
  set_forms<Call::Allgather, Allgather<Elements>>(table);
  set_forms<Call::Allgatherv, Allgather<Blocks>>(table);
  set_forms<Call::Alltoall, Alltoall<Elements>>(table);
  set_forms<Call::Alltoallv, Alltoall<Blocks>>(table);
  set_forms<Call::Alltoallw, Alltoall<TypedBlocks<Counts>>>(table);
  set_forms<Call::Reduce, Reduce>(table);
  set_forms<Call::Allreduce, Allreduce>(table);
  set_forms<Call::Scan, Scan>(table);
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
