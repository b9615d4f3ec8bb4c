// The collectives that have a root. Broadcast and reduce go down and up a tree, and for much data
// in segments, so that all levels of the tree work at once. Gather and scatter go straight from and
// to the root, through which every byte must pass anyway.

#include "transport/collectives/collectives.h"

namespace pinion::transport::collectives {
namespace {

constexpr int kBlocksAtOnce = 16;

// The hierarchy has few levels. But where a parent has work to do for each child, a narrow tree
// passes segments on sooner. All messages of up to one segment use the same tree, so that the call
// still works if the ranks pass different counts within that size, as it does on the native MPIs.
Tree tree_for(const Team& team, int root, size_t bytes, bool children_share_a_copy) {
  return bytes <= segment_of(team) || children_share_a_copy ? team.hierarchy->tree(root)
                                                            : team.hierarchy->narrow_tree(root);
}

// The farthest child has the most ranks below it, and so comes first.
void pass_down(Schedule& schedule, const Tree& tree, const Buffer& buffer) {
  if (!tree.is_root()) {
    schedule.receive(tree.parent, buffer);
    schedule.wait();
  }
  const size_t children = tree.child_count;
  if (children == 0) return;
  for (size_t i = 0; i < children; ++i)
    schedule.pass_on(tree.child[children - 1 - i], buffer, fanout_of(i, children));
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

[[gnu::flatten]] void broadcast(Schedule& schedule, const Buffer& buffer, int root) {
  if (buffer.size == 0) return;
  const Tree tree =
      tree_for(schedule.team, root, buffer.size, schedule.team.hierarchy->within_node());
  const size_t segment = segment_of(schedule.team);
  if (buffer.size <= segment || schedule.team.size == 2) return pass_down(schedule, tree, buffer);
  std::byte* const packed = schedule.room(buffer.contiguous() ? 0 : segment);
  schedule.in_parts(buffer.size, segment, [&schedule, tree, buffer, packed](Part part) {
    if (buffer.contiguous())
      return pass_down(schedule, tree, buffer.part(part.position, part.size));
    if (tree.is_root()) schedule.pack(buffer, part, packed);
    pass_down(schedule, tree, Buffer::of(packed, part.size));
    if (!tree.is_root()) schedule.unpack(buffer, part, packed);
  });
}

[[gnu::flatten]] void reduce(Schedule& schedule, const Operands& operands, int root) {
  const Reducer& reducer = schedule.reducer();
  const Tree tree = tree_for(schedule.team, root, operands.count * reducer.width, false);
  const size_t segment = std::min(operands.count, reducer.count_in(segment_of(schedule.team)));
  const bool has_children = tree.child_count > 0;
  const uintptr_t partial = has_children && !tree.is_root() ? schedule.operand(segment) : 0;
  const uintptr_t spare = has_children ? schedule.spare_operand(segment) : 0;
  schedule.in_parts(operands.count, segment, [=, &schedule, &reducer](Part part) {
    uintptr_t so_far = reducer.element(operands.input, part.position);
    const uintptr_t result =
        tree.is_root() ? reducer.element(operands.output, part.position) : partial;
    for (const int child : tree.children()) {
      schedule.receive_and_reduce(child, result, so_far, part.size, spare);
      schedule.wait();
      so_far = result;
    }
    if (tree.is_root()) return;
    schedule.send(tree.parent, reducer.buffer(so_far, part.size));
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
