#include "transport/collectives/hierarchy.h"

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
  if (all_.size() > kMostInGroup)
    std::ranges::stable_sort(all_.ranks, {}, [&](int each) { return by_rank[each]; });
  for (int position = 0; position < all_.size(); ++position)
    position_of_[all_.ranks[position]] = position;
  all_.place = position_of_[rank];

  const auto groups = [&] { return std::ssize(levels_.back()) - 1; };
  for (size_t domains = Location().size(); groups() > kMostInGroup;) {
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
