// The collectives in which every rank tells every other, or all its neighbours, and nothing is
// combined.

#include "transport/collectives/collectives.h"

namespace pinion::transport::collectives {
namespace {

// With this many peers in hand, a slow one holds a rank up little; with all of them, a rank's
// messages would crowd its cache.
constexpr int kPeersAtOnce = 8;

// Doubling needs a packed copy of a scattered result. Beyond this size its fewer steps gain
// nothing.
constexpr size_t kMostForDoubling = 4 * kMiB;
// Within a node, a block of this size takes longer to copy than its packet takes to handle. It is
// then better written once, and read by all.
constexpr size_t kLeastBlockToShare = 2 * kKiB;

// After each step a rank has the blocks of twice as many ranks, from its own upwards. Those that
// wrap round the end of the buffer go as a second message. `starts` has one more than the ranks.
void gather_by_doubling(Schedule& schedule, const Buffer& all, std::span<const size_t> starts) {
  const Team& team = schedule.team;
  const auto blocks = [&](int first, int count) {
    return all.part(starts[first], starts[first + count] - starts[first]);
  };
  for (int known = 1; known < team.size; known *= 2) {
    const int count = std::min(known, team.size - known);
    const int to = team.beside(-known);
    const int from = team.beside(known);
    const int out = std::min(count, team.size - team.rank);
    const int in = std::min(count, team.size - from);
    schedule.send(to, blocks(team.rank, out));
    if (out < count) schedule.send(to, blocks(0, count - out));
    schedule.receive(from, blocks(from, in));
    if (in < count) schedule.receive(from, blocks(0, count - in));
    schedule.wait();
  }
}

void allgather_by_doubling(Schedule& schedule, const Buffer& own, const Blocks& in) {
  const Team& team = schedule.team;
  const uintptr_t first = in(0).base;
  std::vector<size_t> starts(team.size + 1);
  bool dense = true;
  for (int rank = 0; rank < team.size; ++rank) {
    const Buffer block = in(rank);
    dense = dense && block.contiguous() && block.base == first + starts[rank];
    starts[rank + 1] = starts[rank] + block.size;
  }
  const Buffer all =
      Buffer::of(dense ? pointer_to(first) : schedule.room(starts.back()), starts.back());
  const auto block_of = [&](int rank) {
    return all.part(starts[rank], starts[rank + 1] - starts[rank]);
  };
  schedule.copy(own, block_of(team.rank));
  gather_by_doubling(schedule, all, starts);
  for (int rank = 0; !dense && rank < team.size; ++rank) schedule.copy(block_of(rank), in(rank));
}

// Two ranks are each other's partner in the same step. In one step a rank is its own.
int partner_in(const Team& team, int step) {
  return step >= team.rank ? step - team.rank : step - team.rank + team.size;
}

void swap_whole(Schedule& schedule, int partner, const Buffer& out, const Buffer& in,
                std::byte* room, bool skips_empty_blocks) {
  const Buffer saved = Buffer::of(room, out.size);
  schedule.copy(out, saved);
  if (partner == schedule.team.rank) return schedule.copy(saved, in);
  if (out.size > 0 || !skips_empty_blocks) schedule.send(partner, saved);
  if (in.size > 0 || !skips_empty_blocks) schedule.receive(partner, in);
  schedule.wait();
}

// `room` holds two segments.
void swap_in_segments(Schedule& schedule, int partner, const Buffer& block, std::byte* room) {
  const size_t segment = segment_of(schedule.team);
  for (Part rest{0, block.size}; rest.size > 0;) {
    const Part part = rest.take(segment);
    const Buffer arriving = block.contiguous() ? block.part(part.position, part.size)
                                               : Buffer::of(room + segment, part.size);
    schedule.pack(block, part, room);
    schedule.exchange(partner, Buffer::of(room, part.size), partner, arriving);
    if (!block.contiguous()) schedule.unpack(block, part, room + segment);
  }
}

size_t largest_of(const Blocks& blocks, int count) {
  size_t largest = 0;
  for (int rank = 0; rank < count; ++rank) largest = std::max(largest, blocks(rank).size);
  return largest;
}

// A rank copies its own block while the last ones travel.
[[gnu::flatten]] void exchange_with_all(Schedule& schedule, const Blocks& out, const Blocks& in,
                                        bool skips_empty_blocks, bool same_for_all) {
  const Team& team = schedule.team;
  schedule.runner.passes_failures = false;
  size_t sent = 0;
  for (int step = 0; step < team.size; ++step) {
    if (step > 0 && step % kPeersAtOnce == 0) schedule.wait();
    const int partner = partner_in(team, step);
    if (partner == team.rank) continue;
    const Buffer block = out(partner);
    if (block.size > 0 || !skips_empty_blocks)
      schedule.send(partner, block, fanout_of(sent++, same_for_all ? team.size - 1 : 1));
    const Buffer place = in(partner);
    if (place.size > 0 || !skips_empty_blocks) schedule.receive(partner, place);
  }
  schedule.copy(out(team.rank), in(team.rank));
  schedule.wait();
}

// Each block goes to one rank of each other node, its agent there, which shares it with its
// neighbours. The ranks of a node are the agents of another node's in turn.
void allgather_through_agents(Schedule& schedule, const Buffer* own, const Blocks& in) {
  const Team& team = schedule.team;
  const auto nodes = team.hierarchy->nodes();
  const int count = nodes.size();
  const int home = team.hierarchy->own_node();
  const std::vector<int>& neighbours = nodes[home];
  const size_t place = std::ranges::find(neighbours, team.rank) - neighbours.begin();
  const Buffer own_block = own ? *own : in(team.rank);
  const auto receive = [&](int from, int owner) {
    if (const Buffer block = in(owner); block.size > 0) schedule.receive(from, block);
  };
  const auto share = [&](const Buffer& block) {
    size_t sent = 0;
    for (const int to : neighbours) {
      if (to != team.rank && block.size > 0)
        schedule.send(to, block, fanout_of(sent++, neighbours.size() - 1));
    }
  };

  if (own) schedule.copy(*own, in(team.rank));
  for (int step = 0; step < count; ++step) {
    const std::vector<int>& targets = nodes[(home + step) % count];
    const std::vector<int>& sources = nodes[(home - step + count) % count];
    if (step > 0) {
      if (own_block.size > 0) schedule.send(targets[place % targets.size()], own_block);
      for (size_t i = place; i < sources.size(); i += neighbours.size())
        receive(sources[i], sources[i]);
      schedule.wait();
    }
    for (size_t i = 0; i < sources.size(); ++i) {
      const int agent = neighbours[i % neighbours.size()];
      agent != team.rank ? receive(agent, sources[i])
                         : share(step == 0 ? own_block : in(sources[i]));
    }
    schedule.wait();
  }
}

}  // namespace

void allgather(Schedule& schedule, const Buffer* own, const Blocks& in) {
  const Team& team = schedule.team;
  size_t total = 0;
  Range result{UINTPTR_MAX, 0};  // Roughly, if the blocks are scattered.
  for (int rank = 0; rank < team.size; ++rank) {
    const Buffer block = in(rank);
    if (block.size == 0) continue;
    total += block.size;
    const uintptr_t first = block.first_address();
    result = {std::min(result.begin, first), std::max(result.end, first + block.size)};
  }
  if (total == 0) return;
  const Buffer own_place = in(team.rank);
  // Open MPI lets a program send from within the result, where another rank's block will arrive.
  if (own && result.overlaps({own->first_address(), own->first_address() + own->size})) {
    schedule.copy(*std::exchange(own, nullptr), own_place);
  }
  // The way must not depend on the datatype, which may differ between the ranks.
  const size_t most_for_doubling =
      team.hierarchy->within_node() ? team.size * kLeastBlockToShare : kMostForDoubling;
  if (team.size > kPeersAtOnce && total <= most_for_doubling) {
    return allgather_by_doubling(schedule, own ? *own : own_place, in);
  }
  if (!team.hierarchy->within_node() && std::ssize(team.hierarchy->nodes()) < team.size) {
    return allgather_through_agents(schedule, own, in);
  }
  const auto out = [&](int) { return own ? *own : own_place; };
  exchange_with_all(schedule, std::cref(out), in, false, true);
}

void alltoall(Schedule& schedule, const Blocks& out, const Blocks& in, bool skips_empty_blocks) {
  exchange_with_all(schedule, out, in, skips_empty_blocks, false);
}

void alltoall_in_place(Schedule& schedule, const Blocks& blocks, bool skips_empty_blocks) {
  const Team& team = schedule.team;
  schedule.runner.passes_failures = false;
  const size_t largest = largest_of(blocks, team.size);
  const size_t segment = segment_of(team);
  std::byte* const room = schedule.room(largest <= segment ? largest : 2 * segment);
  for (int step = 0; step < team.size; ++step) {
    const int partner = partner_in(team, step);
    if (partner == team.rank) continue;
    const Buffer block = blocks(partner);
    block.size <= segment ? swap_whole(schedule, partner, block, block, room, skips_empty_blocks)
                          : swap_in_segments(schedule, partner, block, room);
  }
}

void alltoall_aliased(Schedule& schedule, const Blocks& out, const Blocks& in,
                      bool skips_empty_blocks) {
  const Team& team = schedule.team;
  schedule.runner.passes_failures = false;
  std::byte* const room = schedule.room(largest_of(out, team.size));
  for (int step = 0; step < team.size; ++step) {
    const int partner = partner_in(team, step);
    swap_whole(schedule, partner, out(partner), in(partner), room, skips_empty_blocks);
  }
}

void exchange_with_neighbours(Schedule& schedule, std::span<const int> targets, const Blocks& out,
                              std::span<const int> sources, const Blocks& in) {
  schedule.runner.passes_failures = false;
  for (int i = 0; i < std::ssize(targets); ++i) {
    if (targets[i] >= 0) schedule.send(targets[i], out(i));
  }
  for (int i = 0; i < std::ssize(sources); ++i) {
    if (sources[i] >= 0) schedule.receive(sources[i], in(i));
  }
  schedule.wait();
}

}  // namespace pinion::transport::collectives
