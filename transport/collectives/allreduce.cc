// The reductions from which every rank gets a result.

#include <bit>

#include "transport/collectives/collectives.h"

namespace pinion::transport::collectives {
namespace {

// The ring moves each byte twice, in two steps for each rank. Doubling moves it once for each bit
// of the team's size, in as many steps. A step takes as long as copying about this much.
constexpr size_t kLeastForRingPerRank = 2 * kKiB;

// What a rank handles in one step of the ring. It is still in the cache when it is passed on.
constexpr size_t kRingPiece = 32 * kKiB;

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
  if (folds) schedule.receive_and_reduce(rank + 1, output, input, count, theirs);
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

// Each piece goes round once, taking up every rank's share, and then once more as a result.
void by_ring(Schedule& schedule, const Operands& operands, uintptr_t spare) {
  const Team& team = schedule.team;
  const Reducer& reducer = schedule.reducer();
  const size_t per_line = reducer.vectorized ? reducer.count_in(kCacheLine) : 1;
  const size_t piece = round_up((operands.count + team.size - 1) / team.size, per_line);
  const auto piece_from = [&](int steps_back) {
    const size_t begin = std::min(team.beside(-steps_back) * piece, operands.count);
    return part_of(reducer, operands, {begin, std::min(piece, operands.count - begin)});
  };
  const int next = team.beside(1);
  const int previous = team.beside(-1);
  for (int step = 0; step < team.size - 1; ++step) {
    const Operands out = piece_from(step);
    const Operands in = piece_from(step + 1);
    schedule.send(next, reducer.buffer(step == 0 ? out.input : out.output, out.count));
    schedule.receive_and_reduce(previous, in.output, in.input, in.count, spare);
  }
  for (int step = 0; step < team.size - 1; ++step) {
    const Operands out = piece_from(step - 1);
    const Operands in = piece_from(step);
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
  const size_t ranks = schedule.team.size;
  const bool ring = reducer.commutes && operands.count >= ranks &&
                    operands.count * reducer.width >= ranks * kLeastForRingPerRank;
  if (ring) {
    const size_t piece = reducer.count_in(kRingPiece);
    const uintptr_t spare = schedule.spare_operand(piece);
    return schedule.in_parts(operands.count, ranks * piece, [=, &schedule, &reducer](Part part) {
      by_ring(schedule, part_of(reducer, operands, part), spare);
    });
  }
  const size_t segment = std::min(operands.count, reducer.count_in(kSegment));
  const uintptr_t theirs = schedule.operand(segment);
  schedule.in_parts(operands.count, segment, [=, &schedule, &reducer](Part part) {
    by_doubling(schedule, part_of(reducer, operands, part), theirs);
  });
}

void scan(Schedule& schedule, const Operands& operands, bool exclusive) {
  const Reducer& reducer = schedule.reducer();
  const size_t segment = std::min(operands.count, reducer.count_in(2 * kRingPiece));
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
  if (team.size > kMostRanksForFewElements && operands.count <= reducer.count_in(kRingPiece)) {
    const uintptr_t all = schedule.operand(operands.count);
    by_doubling(schedule, {operands.input, all, operands.count}, schedule.operand(operands.count));
    return schedule.copy(reducer.buffer(reducer.element(all, starts[team.rank]), own_count),
                         reducer.buffer(operands.output, own_count));
  }
  size_t largest = 0;
  for (int rank = 0; rank < team.size; ++rank)
    largest = std::max(largest, starts[rank + 1] - starts[rank]);
  const size_t piece = std::min(largest, reducer.count_in(kRingPiece));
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
          if (own.count == 0) {
            schedule.wait();
            continue;
          }
          schedule.receive_and_reduce(team.beside(-distance), result,
                                      distance == 1 ? own.input : result, own.count, spare);
        }
        if (in_place)
          schedule.copy(reducer.buffer(aside, own.count), reducer.buffer(place, own.count));
      });
}

}  // namespace pinion::transport::collectives
