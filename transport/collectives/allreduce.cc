#include <bit>

#include "transport/collectives/collectives.h"

namespace pinion::transport::collectives {
namespace {

// The ring algorithm moves each byte twice, in about 2 * ranks steps. Recursive doubling moves it
// log2(ranks) times, in as many steps. One step takes about as long as copying this many bytes.
constexpr size_t kLeastForRingPerRank = 2 * kKiB;

// What a rank handles in one step of the ring. It is still in the cache when it is passed on.
constexpr size_t kRingPiece = 32 * kKiB;

// Recursive doubling. In each step two ranks exchange their partial results, and both combine them
// with the lower rank's as the left operand. Each rank beyond the largest power of two first sends
// its input to a helper, and gets the result from that helper.
void by_doubling(Team& team, const Reduction& reduction) {
  const auto [combine, input, output, size] = reduction;
  const int paired = std::bit_floor(static_cast<unsigned>(team.size));
  const Buffer result = Buffer::of(output, size);
  if (team.rank >= paired) {
    team.send(team.rank - paired, Buffer::of(input, size));
    team.receive(team.rank - paired, result);
    return;
  }
  const bool helps = team.rank + paired < team.size;
  if (helps) {
    const ReduceOnArrival on_arrival(combine, input);
    team.receive(team.rank + paired, result, &on_arrival);
  }
  const std::byte* own = helps ? output : input;
  const Scratch theirs(team, size);
  for (int bit = 1; bit < paired; bit *= 2) {
    const int partner = team.rank ^ bit;
    team.exchange(partner, Buffer::of(own, size), partner, Buffer::of(theirs.data(), size));
    const bool lower = team.rank < partner;
    combine(output, lower ? own : theirs.data(), lower ? theirs.data() : own, size);
    own = output;
  }
  if (helps) team.send(team.rank + paired, result);
}

// Each piece goes round the ring twice: first each rank combines its input with the piece, and then
// the finished piece is passed on.
void by_ring(Team& team, const Reduction& reduction, Part whole) {
  const size_t piece = round_up((whole.size + team.size - 1) / team.size, kCacheLine);
  const auto piece_of = [&](const std::byte* data, int steps_back) {
    const size_t begin = std::min(team.beside(-steps_back) * piece, whole.size);
    return Buffer::of(data + whole.position + begin, std::min(piece, whole.size - begin));
  };
  const int next = team.beside(1);
  const int previous = team.beside(-1);
  for (int step = 0; step < team.size - 1; ++step) {
    const ReduceOnArrival share(reduction.combine,
                                pointer_to(piece_of(reduction.input, step + 1).base));
    team.exchange(next, piece_of(step == 0 ? reduction.input : reduction.output, step), previous,
                  piece_of(reduction.output, step + 1), &share);
  }
  for (int step = 0; step < team.size - 1; ++step) {
    team.exchange(next, piece_of(reduction.output, step - 1), previous,
                  piece_of(reduction.output, step));
  }
}

}  // namespace

void allreduce(Team& team, const Reduction& reduction) {
  if (reduction.size == 0) return;
  if (reduction.size < team.size * kLeastForRingPerRank) return by_doubling(team, reduction);
  for (Part rest{0, reduction.size}; rest.size > 0;) {
    by_ring(team, reduction, rest.take(team.size * kRingPiece));
  }
}

}  // namespace pinion::transport::collectives
