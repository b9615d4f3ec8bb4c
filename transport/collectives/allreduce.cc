// The reductions from which every rank gets a result.

#include <bit>

#include "transport/collectives/collectives.h"

namespace pinion::transport::collectives {
namespace {

// Slices and the ring move each byte twice, with two messages for each rank of a row. Doubling
// moves it once for each bit of the team's size, with as many messages. A message takes as long as
// copying about this much.
constexpr size_t kLeastSlice = 2 * kKiB;

// What a rank reduces at a time. It is still in the cache when it is passed on.
constexpr size_t kSlice = 32 * kKiB;
// Ranks wait for each other twice in each part of an allreduce, so a few take larger slices.
constexpr size_t kLeastPart = 128 * kKiB;

Operands part_of(const Reducer& reducer, const Operands& whole, Part part) {
  return {reducer.element(whole.input, part.position), reducer.element(whole.output, part.position),
          part.size};
}

// Pairs exchange what they have, and both combine it with the lower rank's on the left. So that a
// power of two is left, the first few odd ranks give theirs to the rank before, and get the result
// from it. The ranks stay in order, so the operation need not commute.
void by_doubling(Schedule& schedule, const Operands& operands, uintptr_t theirs) {
  const Reducer& reducer = schedule.reducer();
  const auto [input, output, count] = operands;
  const int rank = schedule.team.rank;
  const int paired = std::bit_floor(static_cast<unsigned>(schedule.team.size));
  const int folded = schedule.team.size - paired;
  const bool folds = rank < 2 * folded;
  if (folds && rank % 2 == 1) {
    schedule.send(rank - 1, reducer.buffer(input, count));
    schedule.wait();
    schedule.receive(rank - 1, reducer.buffer(output, count));
    return schedule.wait();
  }
  if (folds) {
    schedule.receive_and_reduce(rank + 1, output, input, count, theirs);
    schedule.wait();
  }
  uintptr_t own = folds ? output : input;
  const int place = folds ? rank / 2 : rank - folded;
  for (int bit = 1; bit < paired; bit *= 2) {
    const int other = place ^ bit;
    const int partner = other < folded ? 2 * other : other + folded;
    schedule.exchange(partner, reducer.buffer(own, count), partner, reducer.buffer(theirs, count));
    const bool lower = rank < partner;
    schedule.reduce(output, lower ? own : theirs, lower ? theirs : own, count);
    own = output;
  }
  if (!folds) return;
  schedule.send(rank + 1, reducer.buffer(output, count));
  schedule.wait();
}

// Up a tree and down again, so that only the nodes' leaders talk between nodes.
void by_tree(Schedule& schedule, const Operands& operands, uintptr_t theirs) {
  const Reducer& reducer = schedule.reducer();
  const auto [input, output, count] = operands;
  const Tree tree = schedule.team.hierarchy->tree(0);
  uintptr_t own = input;
  for (const int child : tree.children()) {
    schedule.receive_and_reduce(child, output, std::exchange(own, output), count, theirs);
    schedule.wait();
  }
  if (!tree.is_root()) {
    schedule.send(tree.parent, reducer.buffer(own, count));
    schedule.wait();
    schedule.receive(tree.parent, reducer.buffer(output, count));
    schedule.wait();
  }
  for (size_t i = tree.child_count; i-- > 0;)
    schedule.send(tree.child[i], reducer.buffer(output, count));
  schedule.wait();
}

// The share of the rank that lies `distance` further along the row. It may be empty.
Operands slice_of(const Reducer& reducer, const Operands& whole, const Hierarchy::Row& row,
                  int distance) {
  const size_t per_line = reducer.vectorized ? reducer.count_in(kCacheLine) : 1;
  const size_t count = round_up((whole.count + row.size() - 1) / row.size(), per_line);
  const size_t begin = std::min(row.place_beside(distance) * count, whole.count);
  return part_of(reducer, whole, {begin, std::min(count, whole.count - begin)});
}

// Each rank of the first row reduces one slice for that row. It has the slice completed along the
// other rows, and then writes it once for the whole row to read.
void by_slices(Schedule& schedule, const Operands& operands, std::span<const Hierarchy::Row> rows,
               uintptr_t spare) {
  const Reducer& reducer = schedule.reducer();
  const Hierarchy::Row& row = rows[0];
  const auto rank_at = [&](int distance) { return row.ranks[row.place_beside(distance)]; };
  const Operands own = slice_of(reducer, operands, row, 0);
  for (int distance = 1; distance < row.size(); ++distance) {
    if (const Operands out = slice_of(reducer, operands, row, distance); out.count > 0)
      schedule.send(rank_at(distance), reducer.buffer(out.input, out.count));
  }
  for (int distance = 1; distance < row.size() && own.count > 0; ++distance) {
    schedule.receive_and_reduce(rank_at(-distance), own.output,
                                distance == 1 ? own.input : own.output, own.count, spare);
  }
  schedule.wait();
  if (rows.size() > 1 && own.count > 0)
    by_slices(schedule, {own.output, own.output, own.count}, rows.subspan(1), spare);
  for (int distance = 1; distance < row.size(); ++distance) {
    if (const Operands in = slice_of(reducer, operands, row, -distance); in.count > 0)
      schedule.receive(rank_at(-distance), reducer.buffer(in.output, in.count));
    if (own.count == 0) continue;
    schedule.send(rank_at(distance), reducer.buffer(own.output, own.count),
                  fanout_of(distance - 1, row.size() - 1));
  }
  schedule.wait();
}

// For a team that is no grid. Each slice goes round once, taking up every rank's share, and then
// once more as a result.
void by_ring(Schedule& schedule, const Operands& operands, uintptr_t spare) {
  const Hierarchy::Row& ring = schedule.team.hierarchy->all();
  const Reducer& reducer = schedule.reducer();
  const int next = ring.ranks[ring.place_beside(1)];
  const int previous = ring.ranks[ring.place_beside(-1)];
  for (int step = 0; step < ring.size() - 1; ++step) {
    const Operands out = slice_of(reducer, operands, ring, -step);
    const Operands in = slice_of(reducer, operands, ring, -step - 1);
    schedule.send(next, reducer.buffer(step == 0 ? out.input : out.output, out.count));
    schedule.receive_and_reduce(previous, in.output, in.input, in.count, spare);
    schedule.wait();
  }
  for (int step = 0; step < ring.size() - 1; ++step) {
    const Operands out = slice_of(reducer, operands, ring, 1 - step);
    const Operands in = slice_of(reducer, operands, ring, -step);
    schedule.exchange(next, reducer.buffer(out.output, out.count), previous,
                      reducer.buffer(in.output, in.count));
  }
}

// Among the ranks from `first` on. After each step a rank has the result for twice as many ranks,
// up to its own.
void scan_by_doubling(Schedule& schedule, const Operands& operands, uintptr_t theirs, int first) {
  const Team& team = schedule.team;
  const Reducer& reducer = schedule.reducer();
  const auto [input, output, count] = operands;
  uintptr_t own = input;
  for (int distance = 1; distance < team.size - first; distance *= 2) {
    const bool receives = team.rank - distance >= first;
    if (team.rank + distance < team.size)
      schedule.send(team.rank + distance, reducer.buffer(own, count));
    if (receives) schedule.receive(team.rank - distance, reducer.buffer(theirs, count));
    schedule.wait();
    if (receives) schedule.reduce(output, theirs, std::exchange(own, output), count);
  }
  if (own != output) schedule.copy(reducer.buffer(own, count), reducer.buffer(output, count));
}

// A scan of the inputs after they have moved up by one rank.
void scan_exclusively(Schedule& schedule, const Operands& operands, uintptr_t theirs) {
  const Team& team = schedule.team;
  const Reducer& reducer = schedule.reducer();
  const auto [input, output, count] = operands;
  const bool in_place = input == output;
  if (team.rank + 1 < team.size) schedule.send(team.rank + 1, reducer.buffer(input, count));
  if (team.rank > 0)
    schedule.receive(team.rank - 1, reducer.buffer(in_place ? theirs : output, count));
  schedule.wait();
  if (team.rank == 0) return;
  if (in_place) schedule.copy(reducer.buffer(theirs, count), reducer.buffer(output, count));
  scan_by_doubling(schedule, {output, output, count}, theirs, 1);
}

}  // namespace

void allreduce(Schedule& schedule, const Operands& operands) {
  const Reducer& reducer = schedule.reducer();
  const Team& team = schedule.team;
  if (operands.count == 0) return;
  const size_t bytes = operands.count * reducer.width;
  if (reducer.commutes && bytes <= Flag::kCapacity) return allreduce_few(schedule, operands);
  if (team.flags && team.flags->in_use()) {
    team.flags->begin_collective();
    team.flags->raise_size(bytes);
  }
  const std::span<const Hierarchy::Row> rows = team.hierarchy->rows();
  const size_t slices = rows.empty() ? team.size : rows[0].size();
  if (reducer.commutes && operands.count >= slices && bytes >= slices * kLeastSlice) {
    const size_t slice = reducer.count_in(step_of(team, std::max(kSlice, kLeastPart / slices)));
    const uintptr_t spare = schedule.spare_operand(slice);
    return schedule.in_parts(operands.count, slices * slice, [=, &schedule, &reducer](Part part) {
      const Operands some = part_of(reducer, operands, part);
      rows.empty() ? by_ring(schedule, some, spare) : by_slices(schedule, some, rows, spare);
    });
  }
  const size_t segment = std::min(operands.count, reducer.count_in(segment_of(team)));
  const uintptr_t theirs = schedule.operand(segment);
  const bool has_leaders = reducer.commutes && !team.hierarchy->within_node() &&
                           std::ssize(team.hierarchy->nodes()) < team.size;
  schedule.in_parts(operands.count, segment, [=, &schedule, &reducer](Part part) {
    (has_leaders ? by_tree : by_doubling)(schedule, part_of(reducer, operands, part), theirs);
  });
}

void scan(Schedule& schedule, const Operands& operands, bool exclusive) {
  const Reducer& reducer = schedule.reducer();
  const size_t segment =
      std::min(operands.count, reducer.count_in(step_of(schedule.team, 2 * kSlice)));
  const uintptr_t theirs = schedule.operand(segment);
  schedule.in_parts(operands.count, segment, [=, &schedule, &reducer](Part part) {
    const Operands some = part_of(reducer, operands, part);
    exclusive ? scan_exclusively(schedule, some, theirs)
              : scan_by_doubling(schedule, some, theirs, 0);
  });
}

// Each rank sends every other its share, a piece at a time. With many ranks and few elements, an
// allreduce takes fewer steps.
void reduce_scatter(Schedule& schedule, const Operands& operands, std::vector<size_t> starts) {
  constexpr int kMostRanksForFewElements = 4;
  const Team& team = schedule.team;
  const Reducer& reducer = schedule.reducer();
  if (operands.count == 0) return;
  const size_t own_count = starts[team.rank + 1] - starts[team.rank];
  if (team.size > kMostRanksForFewElements && operands.count <= reducer.count_in(kSlice)) {
    const uintptr_t all = schedule.operand(operands.count);
    by_doubling(schedule, {operands.input, all, operands.count}, schedule.operand(operands.count));
    return schedule.copy(reducer.buffer(reducer.element(all, starts[team.rank]), own_count),
                         reducer.buffer(operands.output, own_count));
  }
  size_t largest = 0;
  for (int rank = 0; rank < team.size; ++rank)
    largest = std::max(largest, starts[rank + 1] - starts[rank]);
  const size_t piece = std::min(largest, reducer.count_in(step_of(team, kSlice)));
  const uintptr_t spare = schedule.spare_operand(piece);
  // In place, a piece of the result overwrites input that has been used only when its turn is over.
  const bool in_place = operands.input == operands.output;
  const uintptr_t aside = in_place ? schedule.operand(piece) : 0;
  schedule.runner.passes_failures = false;
  schedule.in_parts(
      largest, piece, [=, &schedule, &team, &reducer, starts = std::move(starts)](Part part) {
        const auto share_of = [&](int rank) {
          const size_t begin = std::min(starts[rank] + part.position, starts[rank + 1]);
          return part_of(reducer, operands, {begin, std::min(part.size, starts[rank + 1] - begin)});
        };
        const Operands own = share_of(team.rank);
        const uintptr_t place = reducer.element(operands.output, part.position);
        const uintptr_t result = in_place ? aside : place;
        for (int distance = 1; distance < team.size; ++distance) {
          const int to = team.beside(distance);
          if (const Operands out = share_of(to); out.count > 0)
            schedule.send(to, reducer.buffer(out.input, out.count));
          if (own.count > 0) {
            schedule.receive_and_reduce(team.beside(-distance), result,
                                        distance == 1 ? own.input : result, own.count, spare);
          }
          schedule.wait();
        }
        if (in_place)
          schedule.copy(reducer.buffer(aside, own.count), reducer.buffer(place, own.count));
      });
}

}  // namespace pinion::transport::collectives
