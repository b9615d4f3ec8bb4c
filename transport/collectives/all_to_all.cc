// Barrier, allgather and all-to-all: the collectives in which every rank hears from every other,
// and nothing is reduced.

#include "transport/collectives/collectives.h"

namespace pinion::transport::collectives {
namespace {

// How many peers a rank exchanges with at once. With this many, one slow peer delays the rank
// little. With all peers at once, the messages would not fit the processor's cache.
constexpr int kPeersAtOnce = 8;

// `gather_by_doubling` needs a packed copy of a scattered result. For a larger result than this,
// its fewer steps gain nothing.
constexpr size_t kMostForDoubling = 4 * kMiB;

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

// If B is A's partner in a step, then A is B's. In one of the steps a rank is its own partner.
int partner_in(const Team& team, int step) {
  return step >= team.rank ? step - team.rank : step - team.rank + team.size;
}

bool travels(const Team& team, const Buffer& block) {
  return block.size > 0 || !team.skips_empty_blocks;
}

// The all-to-all for MPI_IN_PLACE. It needs scratch memory for one block only.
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
    const Buffer place = in(partner);
    Transfer send;
    Transfer receive;
    if (travels(team, saved)) team.start_send(send, partner, saved);
    if (travels(team, place)) team.start_receive(receive, partner, place);
    if (travels(team, place)) team.finish(receive);
    if (travels(team, saved)) team.finish(send);
  }
}

// Starts the transfers of all steps from `step` to `end` before it waits for any. A rank copies its
// own block while the last transfers are under way.
void take_steps(Team& team, const Blocks& out, const Blocks& in, int step, int end) {
  if (step == team.size) return team.copy(out(team.rank), in(team.rank));
  if (step == end) return;
  const int partner = partner_in(team, step);
  if (partner == team.rank) return take_steps(team, out, in, step + 1, end);
  const Buffer block = out(partner);
  const Buffer place = in(partner);
  const bool sent = !travels(team, block) || team.try_send(partner, block);
  Transfer send;
  Transfer receive;
  if (!sent) team.start_send(send, partner, block);
  if (travels(team, place)) team.start_receive(receive, partner, place);
  take_steps(team, out, in, step + 1, end);
  if (travels(team, place)) team.finish(receive);
  if (!sent) team.finish(send);
}

// Whether `buffer` lies among the first `count` blocks. It may be true of a buffer that overlaps
// none of them.
bool lies_among(const Buffer& buffer, const Blocks& blocks, int count) {
  const uintptr_t first = blocks(0).first_address();
  const uintptr_t beyond = blocks(count).first_address();
  const Range area{std::min(first, beyond), std::max(first, beyond)};
  return area.overlaps({buffer.first_address(), buffer.first_address() + buffer.size});
}

}  // namespace

void barrier(Team& team) {
  for (int distance = 1; distance < team.size; distance *= 2) {
    team.exchange(team.beside(distance), {}, team.beside(-distance), {});
  }
}

void allgather(Team& team, const Buffer* own, const Blocks& in) {
  const Buffer own_place = in(team.rank);
  const size_t block = own_place.size;
  if (block == 0) return;
  // Open MPI lets a program send from within the result, where another rank's block will arrive.
  if (own && lies_among(*own, in, team.size)) team.copy(*std::exchange(own, nullptr), own_place);
  // The choice of algorithm must not depend on the datatype, which may differ between the ranks.
  if (team.size <= kPeersAtOnce || block * team.size > kMostForDoubling) {
    const auto out = [&](int) { return own ? *own : own_place; };
    return alltoall(team, std::cref(out), in, false);
  }
  const bool dense = own_place.contiguous() && in(1).base - in(0).base == block;
  const Scratch room(team, dense ? 0 : block * team.size);
  const Buffer all = Buffer::of(dense ? pointer_to(in(0).base) : room.data(), block * team.size);
  team.copy(own ? *own : own_place, all.part(team.rank * block, block));
  gather_by_doubling(team, all);
  for (int rank = 0; !dense && rank < team.size; ++rank) {
    team.copy(all.part(rank * block, block), in(rank));
  }
}

void alltoall(Team& team, const Blocks& out, const Blocks& in, bool in_place) {
  if (in_place) return swap_blocks(team, out, in);
  for (int step = 0; step < team.size; step += kPeersAtOnce) {
    take_steps(team, out, in, step, std::min(step + kPeersAtOnce, team.size));
  }
}

}  // namespace pinion::transport::collectives
