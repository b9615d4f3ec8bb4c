// Broadcast and reduce: down and up a tree, and for much data in segments, so that all levels of
// the tree work at once.

#include "transport/collectives/collectives.h"

namespace pinion::transport::collectives {
namespace {

// A segment goes by rendezvous, which keeps a rank from running ahead of the next one. It is long
// enough to hide the cost of that handshake.
constexpr size_t kSegment = 256 * kKiB;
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

// A message may be shorter than the buffer, and is passed on as it came.
void pass_down(Team& team, const Tree& tree, Buffer buffer) {
  if (!tree.is_root()) {
    const size_t received = team.receive(tree.parent(), buffer);
    if (received > 0) buffer.size = received;
  }
  for (int i = 0; i + 1 < tree.children(); i += 2)
    team.send(tree.child(i), tree.child(i + 1), buffer);
  if (tree.children() % 2 != 0) team.send(tree.child(tree.children() - 1), buffer);
}

}  // namespace

void broadcast(Team& team, const Buffer& buffer, int root) {
  if (buffer.size == 0) return;
  const Tree tree(team, root, buffer.size);
  if (buffer.size <= kSegment || team.size == 2) return pass_down(team, tree, buffer);
  const Scratch packed(team, buffer.contiguous() ? 0 : kSegment);
  for (Part rest{0, buffer.size}; rest.size > 0;) {
    const auto [position, size] = rest.take(kSegment);
    if (buffer.contiguous()) {
      pass_down(team, tree, buffer.part(position, size));
      continue;
    }
    if (tree.is_root()) buffer.pack(position, size, packed.data());
    pass_down(team, tree, Buffer::of(packed.data(), size));
    if (!tree.is_root()) buffer.unpack(position, size, packed.data());
  }
}

void reduce(Team& team, const Reduction& reduction, int root) {
  const Tree tree(team, root, reduction.size);
  const bool in_between = !tree.is_root() && tree.children() > 0;
  const Scratch partial(team, in_between ? std::min(reduction.size, kSegment) : 0);
  for (Part rest{0, reduction.size}; rest.size > 0;) {
    const auto [position, size] = rest.take(kSegment);
    const std::byte* so_far = reduction.input + position;
    std::byte* result = tree.is_root() ? reduction.output + position : partial.data();
    for (int i = 0; i < tree.children(); ++i) {
      const ReduceOnArrival on_arrival(reduction.combine, so_far);
      team.receive(tree.child(i), Buffer::of(result, size), &on_arrival);
      so_far = result;
    }
    if (!tree.is_root()) team.send(tree.parent(), Buffer::of(so_far, size));
  }
}

}  // namespace pinion::transport::collectives
