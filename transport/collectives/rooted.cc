// The collectives that have a root. Broadcast and reduce go down and up a tree, and for much data
// in segments, so that all levels of the tree work at once. Gather and scatter go straight from and
// to the root, through which every byte must pass anyway.

#include "transport/collectives/collectives.h"

namespace pinion::transport::collectives {
namespace {

constexpr int kBlocksAtOnce = 16;

// A wide tree has fewer levels, and a narrow one passes segments on sooner. All messages of up to
// one segment use the same tree, so that the call still works if the ranks pass different counts
// within that size, as it does on the native MPIs.
constexpr int kWidth = 4;
constexpr int kWidthForSegments = 2;

class Tree {
 public:
  Tree(const Team& team, int root, size_t bytes)
      : team_(team),
        place_(team.beside(-root)),
        width_(bytes <= kSegment ? kWidth : kWidthForSegments),
        children_(std::clamp(team.size - 1 - place_ * width_, 0, width_)) {}

  bool is_root() const { return place_ == 0; }
  int parent() const { return rank_at((place_ - 1) / width_); }
  int children() const { return children_; }
  int child(int i) const { return rank_at(place_ * width_ + 1 + i); }

 private:
  int rank_at(int place) const { return team_.beside(place - place_); }

  const Team& team_;
  const int place_;
  const int width_;
  const int children_;
};

void pass_down(Schedule& schedule, const Tree& tree, const Buffer& buffer) {
  if (!tree.is_root()) {
    schedule.receive(tree.parent(), buffer);
    schedule.wait();
  }
  if (tree.children() == 0) return;
  for (int i = 0; i < tree.children(); ++i) schedule.pass_on(tree.child(i), buffer);
  schedule.wait();
}

// Calls `start(rank, block)` for the other ranks' blocks that are not empty.
template <class Start>
void with_each_block(Schedule& schedule, const Blocks& blocks, Start start) {
  for (int distance = 1; distance < schedule.team.size; ++distance) {
    if (distance % kBlocksAtOnce == 0) schedule.wait();
    const int rank = schedule.team.beside(distance);
    if (const Buffer block = blocks(rank); block.size > 0) start(rank, block);
  }
}

}  // namespace

void broadcast(Schedule& schedule, const Buffer& buffer, int root) {
  if (buffer.size == 0) return;
  const Tree tree(schedule.team, root, buffer.size);
  if (buffer.size <= kSegment || schedule.team.size == 2) return pass_down(schedule, tree, buffer);
  std::byte* const packed = schedule.room(buffer.contiguous() ? 0 : kSegment);
  schedule.in_parts(buffer.size, kSegment, [&schedule, tree, buffer, packed](Part part) {
    if (buffer.contiguous())
      return pass_down(schedule, tree, buffer.part(part.position, part.size));
    if (tree.is_root()) schedule.pack(buffer, part, packed);
    pass_down(schedule, tree, Buffer::of(packed, part.size));
    if (!tree.is_root()) schedule.unpack(buffer, part, packed);
  });
}

void reduce(Schedule& schedule, const Operands& operands, int root) {
  const Reducer& reducer = schedule.reducer();
  const Tree tree(schedule.team, root, operands.count * reducer.width);
  const size_t segment = std::min(operands.count, reducer.count_in(kSegment));
  const bool has_children = tree.children() > 0;
  const uintptr_t partial = has_children && !tree.is_root() ? schedule.operand(segment) : 0;
  const uintptr_t spare = has_children ? schedule.spare_operand(segment) : 0;
  schedule.in_parts(operands.count, segment, [=, &schedule, &reducer](Part part) {
    uintptr_t so_far = reducer.element(operands.input, part.position);
    const uintptr_t result =
        tree.is_root() ? reducer.element(operands.output, part.position) : partial;
    for (int i = 0; i < tree.children(); ++i) {
      schedule.receive_and_reduce(tree.child(i), result, so_far, part.size, spare);
      so_far = result;
    }
    if (tree.is_root()) return;
    schedule.send(tree.parent(), reducer.buffer(so_far, part.size));
    schedule.wait();
  });
}

void gather(Schedule& schedule, const Buffer* own, const Blocks& in, int root) {
  schedule.runner.passes_failures = false;
  if (schedule.team.rank != root) {
    if (own->size > 0) schedule.send(root, *own);
  } else {
    // The root's own block comes first: it may lie where another will arrive.
    if (own) schedule.copy(*own, in(root));
    with_each_block(schedule, in,
                    [&](int rank, const Buffer& block) { schedule.receive(rank, block); });
  }
  schedule.wait();
}

void scatter(Schedule& schedule, const Blocks& out, const Buffer* own, int root) {
  schedule.runner.passes_failures = false;
  if (schedule.team.rank != root) {
    if (own->size > 0) schedule.receive(root, *own);
    return schedule.wait();
  }
  with_each_block(schedule, out,
                  [&](int rank, const Buffer& block) { schedule.send(rank, block); });
  schedule.wait();  // The root's own place may lie among the blocks that it sends.
  if (own) schedule.copy(out(root), *own);
}

}  // namespace pinion::transport::collectives
