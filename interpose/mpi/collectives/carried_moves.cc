// The collectives that combine nothing.

#include "interpose/mpi/collectives/blocks_by_rank.h"
#include "interpose/mpi/collectives/carried.h"

namespace pinion::mpi::PINION_ABI {
namespace {

// Whether a rank gives its own block's very place as its other buffer. MPICH refuses that, but only
// if the datatypes are the same, and it finds the place by their size.
template <class Side>
bool is_aliased(const Elements& single, const Buffer& buffer, const Side& side,
                const Buffer& place) {
  return buffer.size > 0 && buffer.base == place.base && buffer.size == place.size &&
         single.type == side.type && place.contiguous() &&
         single.count.value * runtime->datatypes.extent_of(single.type) ==
             static_cast<long long>(buffer.size);
}

// Tries the call on one byte, with `root` if it has one. `single_first` is the order of its sides.
template <class Side, bool single_first>
bool native_refuses_alias(const Collective& collective, bool wide, auto... root) {
  std::byte data{};
  constexpr long long kOne = 1;
  constexpr long long kZero = 0;
  const int narrow_one = 1;
  const void* counts = wide ? static_cast<const void*>(&kOne) : &narrow_one;
  if constexpr (std::is_same_v<Side, Elements>) {
    return collective.native_refuses_alias(&data, kOne, native.byte, &data, kOne, native.byte,
                                           root...);
  } else if constexpr (single_first) {
    return collective.native_refuses_alias(&data, kOne, native.byte, &data, counts, &kZero,
                                           native.byte, root...);
  } else {
    return collective.native_refuses_alias(&data, counts, &kZero, native.byte, &data, kOne,
                                           native.byte, root...);
  }
}

// For the all-to-alls. With two arrays of counts the blocks may well lie apart, and no native MPI
// looks further.
bool native_refuses_alias(const Collective& collective, const Elements& out, const Elements& in) {
  return collective.native_refuses_alias(out.data.address, out.count.value, out.type,
                                         out.data.address, in.count.value, in.type);
}

bool native_refuses_alias(const Collective& collective, const Blocks& out, const Blocks& in) {
  return out.counts.start == in.counts.start &&
         collective.native_refuses_alias(out.data.address, out.counts.start,
                                         out.displacements.start, out.type, out.data.address,
                                         in.counts.start, in.displacements.start, in.type);
}

bool native_refuses_alias(const Collective& collective, const TypedBlocks<Counts>& out,
                          const TypedBlocks<Counts>& in) {
  return out.counts.start == in.counts.start &&
         collective.native_refuses_alias(out.data.address, out.counts.start,
                                         out.displacements.start, out.types, out.data.address,
                                         in.counts.start, in.displacements.start, in.types);
}

// A gather or a scatter: each rank has a `single` buffer, and the root has a `side` too.
template <bool gathers, class Side>
Carried carry_rooted(const CollectiveCall& call, const Elements& single, const Side& side, int root,
                     Comm comm) {
  const Collective collective(call, comm, gathers ? Collective::kGather : Collective::kScatter);
  if (!collective.is_ours() || !collective.has_rank(root)) return std::nullopt;
  const bool is_root = collective.rank() == root;
  const bool in_place = is_root && is_in_place(single.data);
  const BlocksByRank<Side> blocks(side, is_root ? collective.size() : 0);
  Buffer own;
  if (!blocks.valid() || (!in_place && !lay_out(own, single))) return std::nullopt;
  if (is_root && is_aliased(single, own, side, blocks(root)) &&
      native_refuses_alias<Side, gathers>(collective, is_large_form(call.blocking), 0)) {
    return std::nullopt;
  }
  return collective.run([&](Schedule& schedule) {
    const Buffer* buffer = in_place ? nullptr : &own;
    gathers ? algorithms::gather(schedule, buffer, std::cref(blocks), root)
            : algorithms::scatter(schedule, std::cref(blocks), buffer, root);
  });
}

}  // namespace

Carried carry(const CollectiveCall& call, const Barrier& given) {
  const Collective collective(call, given.comm, Collective::kBarrier);
  if (!collective.is_ours()) return std::nullopt;
  return collective.run(algorithms::barrier);
}

Carried carry(const CollectiveCall& call, const Bcast& given) {
  const Collective collective(call, given.comm, Collective::kBroadcast);
  Buffer buffer;
  if (!collective.is_ours() || !collective.has_rank(given.root) ||
      !lay_out(buffer, given.elements)) {
    return std::nullopt;
  }
  return collective.run(
      [&](Schedule& schedule) { algorithms::broadcast(schedule, buffer, given.root); });
}

template <class Side>
Carried carry(const CollectiveCall& call, const Gather<Side>& given) {
  return carry_rooted<true>(call, given.out, given.in, given.root, given.comm);
}

template <class Side>
Carried carry(const CollectiveCall& call, const Scatter<Side>& given) {
  return carry_rooted<false>(call, given.in, given.out, given.root, given.comm);
}

template <class Side>
Carried carry(const CollectiveCall& call, const Allgather<Side>& given) {
  const Collective collective(call, given.comm, Collective::kAllgather);
  if (!collective.is_ours()) return std::nullopt;
  const bool in_place = is_in_place(given.out.data);
  const BlocksByRank<Side> in(given.in, collective.size());
  Buffer own;
  if (!in.valid() || (!in_place && !lay_out(own, given.out))) return std::nullopt;
  if (is_aliased(given.out, own, given.in, in(collective.rank())) &&
      native_refuses_alias<Side, true>(collective, is_large_form(call.blocking))) {
    return std::nullopt;
  }
  return collective.run([&](Schedule& schedule) {
    algorithms::allgather(schedule, in_place ? nullptr : &own, std::cref(in));
  });
}

template <class Side>
Carried carry(const CollectiveCall& call, const Alltoall<Side>& given) {
  constexpr bool kVaries = !std::is_same_v<Side, Elements>;
  const Collective collective(call, given.comm, Collective::kAlltoall);
  if (!collective.is_ours()) return std::nullopt;
  const bool in_place = is_in_place(given.out.data);
  const BlocksByRank<Side> out(given.out, in_place ? 0 : collective.size());
  const BlocksByRank<Side> in(given.in, collective.size());
  if (!out.valid() || !in.valid()) return std::nullopt;
  const bool aliased = given.out.data.address == given.in.data.address &&
                       given.out.data.address != 0 && !out.empty() && !in.empty();
  if (aliased && native_refuses_alias(collective, given.out, given.in)) return std::nullopt;
  return collective.run([&](Schedule& schedule) {
    if (!kVaries && out.empty() && in.empty()) return;
    // Where the native MPI sends empty blocks, a program may give a receive count that is only a
    // bound.
    const bool skips = kVaries && kSkipsEmptyBlocks;
    const algorithms::Blocks places = std::cref(in);
    if (in_place) return algorithms::alltoall_in_place(schedule, places, skips);
    if (aliased) return algorithms::alltoall_aliased(schedule, std::cref(out), places, skips);
    algorithms::alltoall(schedule, std::cref(out), places, skips);
  });
}

template <class Side>
Carried carry(const CollectiveCall& call, const NeighborAllgather<Side>& given) {
  const Collective collective(call, given.comm, Collective::kNeighbours);
  if (!collective.is_ours()) return std::nullopt;
  const Neighbours& around = collective.neighbours();
  const BlocksByRank<Side> in(given.in, around.sources.size());
  Buffer own;
  if (!around.has_topology || !in.valid() ||
      (!around.targets.empty() && !lay_out(own, given.out))) {
    return std::nullopt;
  }
  const auto out = [&](int) { return own; };
  return collective.run([&](Schedule& schedule) {
    algorithms::exchange_with_neighbours(schedule, around.targets, std::cref(out), around.sources,
                                         std::cref(in));
  });
}

// Where a rank has the same neighbour on both sides, the MPIs differ in which block goes where.
template <class Side>
Carried carry(const CollectiveCall& call, const NeighborAlltoall<Side>& given) {
  const Collective collective(call, given.comm, Collective::kNeighbours);
  if (!collective.is_ours()) return std::nullopt;
  const Neighbours& around = collective.neighbours();
  if (!around.has_topology || around.has_short_period) return std::nullopt;
  const BlocksByRank<Side> out(given.out, around.targets.size());
  const BlocksByRank<Side> in(given.in, around.sources.size());
  if (!out.valid() || !in.valid()) return std::nullopt;
  return collective.run([&](Schedule& schedule) {
    algorithms::exchange_with_neighbours(schedule, around.targets, std::cref(out), around.sources,
                                         std::cref(in));
  });
}

template Carried carry(const CollectiveCall&, const Gather<Elements>&);
template Carried carry(const CollectiveCall&, const Gather<Blocks>&);
template Carried carry(const CollectiveCall&, const Scatter<Elements>&);
template Carried carry(const CollectiveCall&, const Scatter<Blocks>&);
template Carried carry(const CollectiveCall&, const Allgather<Elements>&);
template Carried carry(const CollectiveCall&, const Allgather<Blocks>&);
template Carried carry(const CollectiveCall&, const Alltoall<Elements>&);
template Carried carry(const CollectiveCall&, const Alltoall<Blocks>&);
template Carried carry(const CollectiveCall&, const Alltoall<TypedBlocks<Counts>>&);
template Carried carry(const CollectiveCall&, const NeighborAllgather<Elements>&);
template Carried carry(const CollectiveCall&, const NeighborAllgather<Blocks>&);
template Carried carry(const CollectiveCall&, const NeighborAlltoall<Elements>&);
template Carried carry(const CollectiveCall&, const NeighborAlltoall<Blocks>&);
template Carried carry(const CollectiveCall&, const NeighborAlltoall<TypedBlocks<const Aint*>>&);

}  // namespace pinion::mpi::PINION_ABI
