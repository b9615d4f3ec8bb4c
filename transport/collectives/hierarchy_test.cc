#include "transport/collectives/hierarchy.h"

#include <gtest/gtest.h>

#include <random>
#include <set>

namespace pinion::transport::collectives {
namespace {

using Team = std::vector<Location>;

// Two sockets, each with eight caches of eight cores. The ranks go to the sockets in turns.
Team large_node() {
  Team team;
  for (int rank = 0; rank < 128; ++rank) {
    const int core = rank % 2 * 64 + rank / 2;
    team.push_back({0, core / 64, core / 64, core / 8});
  }
  return team;
}

// The lines that a barrier moves from one rank to another.
struct Lines {
  void add(const Location& from, const Location& to) {
    ++all;
    between_caches += from != to ? 1 : 0;
    between_sockets += from[1] != to[1] ? 1 : 0;
  }

  int all = 0;
  int between_caches = 0;
  int between_sockets = 0;
};

// docs/performance.md quotes these counts.
TEST(Hierarchy, KeepsMostLinesOfABarrierWithinACache) {
  const Team team = large_node();
  Lines lines;
  int deepest = 0;
  for (int rank = 0; rank < std::ssize(team); ++rank) {
    const Hierarchy hierarchy(team, rank);
    const Tree& tree = hierarchy.below_top();
    for (const int child : tree.children()) lines.add(team[child], team[rank]);
    if (!tree.is_root()) lines.add(team[tree.parent], team[rank]);
    for (const int other : hierarchy.others_at_top()) {
      if (tree.is_root()) lines.add(team[other], team[rank]);
    }
    int depth = 0;
    for (int up = tree.parent; up != Tree::kNoParent; up = Hierarchy(team, up).below_top().parent)
      ++depth;
    deepest = std::max(deepest, depth);
  }
  EXPECT_EQ(2 * deepest + 1, 5);
  EXPECT_EQ(lines.all, 254);
  EXPECT_EQ(lines.between_caches, 30);
  EXPECT_EQ(lines.between_sockets, 2);
}

TEST(Hierarchy, MakesAFullNodeAGrid) {
  const Team team = large_node();
  const Hierarchy hierarchy(team, 19);
  ASSERT_EQ(hierarchy.rows().size(), 3);
  EXPECT_EQ(hierarchy.rows()[0].ranks, std::vector({17, 19, 21, 23, 25, 27, 29, 31}));
  EXPECT_EQ(hierarchy.rows()[1].ranks, std::vector({3, 19, 35, 51, 67, 83, 99, 115}));
  EXPECT_EQ(hierarchy.rows()[2].ranks, std::vector({18, 19}));
  for (const Hierarchy::Row& row : hierarchy.rows()) EXPECT_EQ(row.ranks[row.place], 19);
  EXPECT_TRUE(Hierarchy(Team(9), 0).rows().empty());
}

TEST(Hierarchy, ReachesEveryRankOnceFromAnyRootOfAnyTeam) {
  std::mt19937 random(1);
  for (int size = 2; size <= 150; ++size) {
    Team team(size);
    for (Location& location : team) {
      for (int32_t& domain : location) domain = static_cast<int32_t>(random() % (size % 4 + 1)) - 1;
    }
    std::vector<int> reached{static_cast<int>(random() % size)};
    const int root = reached[0];
    EXPECT_TRUE(Hierarchy(team, root).tree(root).is_root());
    for (size_t i = 0; i < reached.size() && std::ssize(reached) <= size; ++i) {
      const Tree tree = Hierarchy(team, reached[i]).tree(root);
      for (const int child : tree.children()) {
        EXPECT_EQ(Hierarchy(team, child).tree(root).parent, reached[i]);
        reached.push_back(child);
      }
    }
    EXPECT_EQ(reached.size(), size);
    EXPECT_EQ(std::set(reached.begin(), reached.end()).size(), size);
  }
}

}  // namespace
}  // namespace pinion::transport::collectives
