#include "transport/collectives/hierarchy.h"

#include <map>
#include <numeric>

namespace pinion::transport::collectives {
namespace {

std::vector<int> numbers_below(size_t count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

}  // namespace

Hierarchy::Hierarchy(std::span<const Location> by_rank, int rank)
    : all_{numbers_below(by_rank.size()), 0},
      position_of_(by_rank.size()),
      levels_{numbers_below(by_rank.size() + 1)},
      within_node_(std::ranges::all_of(
          by_rank, [&](const Location& each) { return each[0] == by_rank[0][0]; })) {
  if (all_.size() > kMostInGroup || !within_node_)
    std::ranges::stable_sort(all_.ranks, {}, [&](int each) { return by_rank[each]; });
  for (int position = 0; position < all_.size(); ++position)
    position_of_[all_.ranks[position]] = position;
  all_.place = position_of_[rank];

  std::map<int32_t, int> numbers;
  for (int each = 0; each < all_.size(); ++each) {
    node_of_.push_back(numbers.emplace(by_rank[each][0], numbers.size()).first->second);
    nodes_.resize(numbers.size());
    nodes_[node_of_.back()].push_back(each);
  }

  const auto groups = [&] { return std::ssize(levels_.back()) - 1; };
  // However few the groups, each node's become one, so that only leaders talk between nodes.
  const auto is_too_wide = [&] {
    return groups() > kMostInGroup || (!within_node_ && groups() > std::ssize(nodes_));
  };
  for (size_t domains = Location().size(); is_too_wide();) {
    if (!add_level(by_rank, domains)) --domains;
  }
  below_top_ = tree_of(0, levels_.size());
  for (int group = 0; group < groups(); ++group) {
    const int leader = all_.ranks[levels_.back()[group]];
    top_.ranks.push_back(leader);
    leader == rank ? void(top_.place = group) : others_at_top_.push_back(leader);
  }
  levels_.push_back({0, all_.size()});
  rows_ = find_rows();
}

Tree Hierarchy::narrow_tree(int root) const {
  const auto place_in_node = [&](int rank) {
    const std::vector<int>& ranks = nodes_[node_of_[rank]];
    return std::ranges::lower_bound(ranks, rank) - ranks.begin();
  };
  Tree tree;
  // Adds the edges of a binary tree over `count` places that has its root at `first`.
  const auto add = [&tree](int own, int first, int count, auto rank_at) {
    const int place = (own - first + count) % count;
    if (place > 0) tree.parent = rank_at((first + (place - 1) / 2) % count);
    for (int child = 2 * place + 1; child < std::min(2 * place + 3, count); ++child) {
      tree.child[tree.child_count++] = rank_at((first + child) % count);
    }
  };
  const int rank = all_.ranks[all_.place];
  const auto leader_of = [&](int node) { return node == node_of_[root] ? root : nodes_[node][0]; };
  const std::vector<int>& neighbours = nodes_[own_node()];
  add(place_in_node(rank), place_in_node(leader_of(own_node())), neighbours.size(),
      [&](int place) { return neighbours[place]; });
  if (rank == leader_of(own_node())) add(own_node(), node_of_[root], nodes_.size(), leader_of);
  return tree;
}

// Joins the groups that share the first so many `domains` of their location. False if no two do.
bool Hierarchy::add_level(std::span<const Location> by_rank, size_t domains) {
  const Level& below = levels_.back();
  const int groups = std::ssize(below) - 1;
  const auto location_of = [&](int group) {
    return std::span(by_rank[all_.ranks[below[group]]]).first(domains);
  };
  Level level;
  for (int first = 0, end = 0; first < groups; first = end) {
    while (end < groups && std::ranges::equal(location_of(first), location_of(end))) ++end;
    const int64_t joined = (end - first + kMostInGroup - 1) / kMostInGroup;
    for (int64_t i = 0; i < joined; ++i) level.push_back(below[first + (end - first) * i / joined]);
  }
  if (std::ssize(level) == groups) return false;
  level.push_back(all_.size());
  levels_.push_back(std::move(level));
  return true;
}

Tree Hierarchy::tree_of(int root_position, size_t levels) const {
  const auto leader_of = [&](Level::const_iterator group) {
    return group[0] <= root_position && root_position < group[1] ? root_position : group[0];
  };
  Tree tree;
  for (size_t level = 1; level < levels && tree.is_root(); ++level) {
    const auto group = std::ranges::upper_bound(levels_[level], all_.place) - 1;
    if (leader_of(group) != all_.place) {
      tree.parent = all_.ranks[leader_of(group)];
      continue;
    }
    for (auto part = std::ranges::lower_bound(levels_[level - 1], group[0]); *part < group[1];
         ++part) {
      if (leader_of(part) != all_.place)
        tree.child[tree.child_count++] = all_.ranks[leader_of(part)];
    }
  }
  return tree;
}

std::vector<Hierarchy::Row> Hierarchy::find_rows() const {
  std::vector<Row> rows;
  int stride = 1;
  for (const Level& level : std::span(levels_).subspan(1)) {
    const int width = level[1];
    const auto differ = [&](int start, int next) { return next - start != width; };
    if (std::ranges::adjacent_find(level, differ) != level.end()) return {};
    Row& row = rows.emplace_back(Row{{}, all_.place % width / stride});
    for (int place = 0; place < width / stride; ++place)
      row.ranks.push_back(all_.ranks[all_.place + (place - row.place) * stride]);
    stride = width;
  }
  return rows;
}

}  // namespace pinion::transport::collectives
