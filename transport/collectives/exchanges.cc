// The collectives in which every rank tells every other, and nothing is combined.

#include "transport/collectives/collectives.h"

namespace pinion::transport::collectives {
namespace {

// With this many peers in hand, a slow one holds a rank up little; with all of them, a rank's
// messages would crowd its cache.
constexpr int kPeersAtOnce = 8;

// After each step a rank has the blocks of twice as many ranks, from its own upwards. Those that
// wrap round the end of the buffer go as a second message.
void gather_by_doubling(Team& team, const Buffer& all) {
  const size_t block = all.size / team.size;
  for (int known = 1; known < team.size; known *= 2) {
    const int count = std::min(known, team.size - known);
    const int to = team.beside(-known);
    const int from = team.beside(known);
    const int out = std::min(count, team.size - team.rank);
    const int in = std::min(count, team.size - from);
    team.exchange(to, all.part(team.rank * block, out * block), from,
                  all.part(from * block, in * block));
    if (count > 1) {
      team.exchange(to, all.part(0, (count - out) * block), from,
                    all.part(0, (count - in) * block));
    }
  }
}

// Two ranks are each other's partner in the same step. In one step a rank is its own.
int partner_in(const Team& team, int step) {
  return step >= team.rank ? step - team.rank : step - team.rank + team.size;
}

// Needs room for one block only.
void swap_blocks(Team& team, const Blocks& out, const Blocks& in) {
  for (int step = 0; step < team.size; ++step) {
    const int partner = partner_in(team, step);
    const Buffer block = out(partner);
    const Scratch room(team, block.size);
    const Buffer saved = Buffer::of(room.data(), block.size);
    team.copy(block, saved);
    if (partner == team.rank) {
      team.copy(saved, in(partner));
      continue;
    }
    Transfer send;
    Transfer receive;
    team.start_send(send, partner, saved);
    team.start_receive(receive, partner, in(partner));
    team.finish(receive);
    team.finish(send);
  }
}

}  // namespace

void barrier(Team& team) {
  for (int distance = 1; distance < team.size; distance *= 2) {
    team.exchange(team.beside(distance), {}, team.beside(-distance), {});
  }
}

void allgather(Team& team, const Buffer* own, const Buffer& all) {
  const size_t block = all.size / team.size;
  if (block == 0) return;
  const Scratch room(team, all.contiguous() ? 0 : all.size);
  const Buffer packed = all.contiguous() ? all : Buffer::of(room.data(), all.size);
  const Buffer own_place = packed.part(team.rank * block, block);
  if (!all.contiguous()) all.pack(team.rank * block, block, pointer_to(own_place.base));
  if (own) team.copy(*own, own_place);
  gather_by_doubling(team, packed);
  if (!all.contiguous()) team.copy(packed, all);
}

void alltoall(Team& team, const Blocks& out, const Blocks& in, bool in_place) {
  if (in_place) return swap_blocks(team, out, in);
  struct Pair {
    Transfer send;
    Transfer receive;
  };
  std::array<std::optional<Pair>, kPeersAtOnce> pairs;
  const auto finish = [&](std::optional<Pair>& pair) {
    if (!pair) return;
    team.finish(pair->receive);
    team.finish(pair->send);
  };
  for (int step = 0, started = 0; step < team.size; ++step) {
    const int partner = partner_in(team, step);
    if (partner == team.rank) continue;
    std::optional<Pair>& pair = pairs[started++ % kPeersAtOnce];
    finish(pair);
    if (!pair) pair.emplace();
    team.start_send(pair->send, partner, out(partner));
    team.start_receive(pair->receive, partner, in(partner));
  }
  team.copy(out(team.rank), in(team.rank));
  for (std::optional<Pair>& pair : pairs) finish(pair);
}

}  // namespace pinion::transport::collectives
