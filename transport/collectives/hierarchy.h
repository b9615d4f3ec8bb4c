// A team's ranks in nested groups of up to eight, which follow the caches, NUMA nodes, sockets and
// nodes that the ranks are bound to. Most lines then move within a cache. Ranks that are not bound
// are grouped by their numbers.
#pragma once

#include <span>
#include <vector>

#include "transport/lane.h"

namespace pinion::transport::collectives {

constexpr int kMostInGroup = 8;

// One rank's part of a tree.
struct Tree {
  static constexpr int kNoParent = -1;
  static constexpr int kMostChildren = 14 * (kMostInGroup - 1);  // Enough levels for 2^24 ranks.

  Tree() {}  // NOLINT(modernize-use-equals-default): that would zero all of it first.

  bool is_root() const { return parent == kNoParent; }
  std::span<const int> children() const { return {child.data(), child_count}; }

  int parent = kNoParent;
  size_t child_count = 0;
  std::array<int, kMostChildren> child;  // The nearest come first.
};

// As one rank sees it.
class Hierarchy {
 public:
  // Ranks that all talk to each other.
  struct Row {
    int size() const { return ranks.size(); }
    int place_beside(int distance) const { return (place + distance + size()) % size(); }

    std::vector<int> ranks;
    int place;  // This rank's.
  };

  Hierarchy(std::span<const Location> by_rank, int rank);

  bool within_node() const { return within_node_; }
  // The ranks of each node, in their order.
  std::span<const std::vector<int>> nodes() const { return nodes_; }
  int own_node() const { return node_of_[all_.ranks[all_.place]]; }
  int node_of(int rank) const { return node_of_[rank]; }

  // A binary tree of the nodes' leaders, with a binary tree of its node's ranks below each. So data
  // reaches or leaves each node once, and no rank has more than four children.
  Tree narrow_tree(int root) const;

  // Each group has a leader, which is the parent of its other members and a member of the next
  // group up. `root` leads all groups that it is in.
  Tree tree(int root) const { return tree_of(position_of_[root], levels_.size()); }

  // The same for rank 0 of `all`, but without the top group. Its members are the roots here.
  const Tree& below_top() const { return below_top_; }
  // The top group, and that without this rank. They mean something only if this rank is in it.
  const Row& top() const { return top_; }
  std::span<const int> others_at_top() const { return others_at_top_; }

  // The whole team, with the members of each group side by side.
  const Row& all() const { return all_; }

  // If the groups of each level are alike in size, the team is a grid. This rank's first row of
  // that is its group. The second has the ranks in the same place of the neighbouring groups, and
  // so on. Otherwise there are no rows.
  std::span<const Row> rows() const { return rows_; }

 private:
  // Where its groups start in `all_`, and then the team's size.
  using Level = std::vector<int>;

  bool add_level(std::span<const Location> by_rank, size_t domains);
  Tree tree_of(int root_position, size_t levels) const;
  std::vector<Row> find_rows() const;

  Row all_;
  std::vector<int> position_of_;  // By rank.
  std::vector<Level> levels_;     // From single ranks to the whole team.
  bool within_node_;
  std::vector<std::vector<int>> nodes_;
  std::vector<int> node_of_;  // By rank.
  Tree below_top_;
  Row top_{};
  std::vector<int> others_at_top_;
  std::vector<Row> rows_;
};

}  // namespace pinion::transport::collectives
