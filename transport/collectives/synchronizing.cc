// Barrier and the allreduce of a few elements. Values go up the hierarchy, the members of the top
// group tell each other, and the result comes down. Within a node the blocking forms use flags.

#include "transport/collectives/collectives.h"

namespace pinion::transport::collectives {
namespace {

void agree_on_flags(Schedule& schedule) {
  const Team& team = schedule.team;
  NodeLane& lane = schedule.runner.node_lane();
  std::vector<int> claimed(team.size, Flags::kNoSet);
  if (FlagSets* own = lane.flags_of(team.members[team.rank]))
    claimed[team.rank] = team.flags->claim(*own, *team.hierarchy);
  // Even a rank whose collective has failed must come to the same decision.
  schedule.runner.passes_failures = false;
  allgather(schedule, nullptr, [&](int rank) { return Buffer::of(&claimed[rank], sizeof(int)); });
  team.flags->adopt(claimed, lane, team.members, *team.hierarchy);
}

// A barrier has no values.
struct Nothing {
  Buffer own() const { return {}; }
  Buffer place(size_t) const { return {}; }
  Buffer result() const { return {}; }
  void add_children(size_t) const {}
  void add_top(const Hierarchy::Row&) const {}
};

// This rank's value so far, and places for those of others.
class Values {
 public:
  Values(Schedule& schedule, const Operands& operands)
      : schedule_(schedule),
        reducer_(schedule.reducer()),
        operands_(operands),
        own_(operands.input) {
    const Hierarchy& hierarchy = *schedule.team.hierarchy;
    const Tree& tree = hierarchy.below_top();
    const size_t places =
        std::max<size_t>(tree.child_count, tree.is_root() ? hierarchy.top().size() : 0);
    for (size_t i = 0; i < places; ++i) places_[i] = schedule.operand(operands.count);
  }

  Buffer own() const { return reducer_.buffer(own_, operands_.count); }
  Buffer place(size_t i) const { return reducer_.buffer(places_[i], operands_.count); }
  Buffer result() const { return reducer_.buffer(operands_.output, operands_.count); }

  void add_children(size_t children) {
    for (size_t i = 0; i < children; ++i)
      schedule_.reduce(operands_.output, std::exchange(own_, operands_.output), places_[i],
                       operands_.count);
  }

  // All members combine the same values in the same order.
  void add_top(const Hierarchy::Row& top) {
    const auto value = [&](int i) { return i == top.place ? own_ : places_[i]; };
    for (int i = 1; i < top.size(); ++i) {
      schedule_.reduce(i + 1 == top.size() ? operands_.output : places_[i],
                       i == 1 ? value(0) : places_[i - 1], value(i), operands_.count);
    }
  }

 private:
  Schedule& schedule_;
  const Reducer& reducer_;
  const Operands operands_;
  uintptr_t own_;
  std::array<uintptr_t, Tree::kMostChildren> places_;
};

template <class Given>
void go_up_and_down(Schedule& schedule, Given&& values) {
  const Team& team = schedule.team;
  const Tree& tree = team.hierarchy->below_top();
  if (team.flags) team.flags->begin_collective();
  if (tree.child_count > 0) {
    for (size_t i = 0; i < tree.child_count; ++i)
      schedule.read_flag(FlagSet::kUp, tree.child[i], values.place(i));
    schedule.wait();
    values.add_children(tree.child_count);
  }
  if (tree.is_root()) {
    const Hierarchy::Row& top = team.hierarchy->top();
    schedule.raise_flag(FlagSet::kUp, team.hierarchy->others_at_top(), values.own());
    for (int i = 0; i < top.size(); ++i) {
      if (i != top.place) schedule.read_flag(FlagSet::kUp, top.ranks[i], values.place(i));
    }
    schedule.wait();
    values.add_top(top);
  } else {
    schedule.raise_flag(FlagSet::kUp, {&tree.parent, 1}, values.own());
    schedule.read_flag(FlagSet::kDown, tree.parent, values.result());
    schedule.wait();
  }
  if (tree.child_count > 0) {
    schedule.raise_flag(FlagSet::kDown, tree.children(), values.result());
    schedule.wait();
  }
  if (team.flags && team.flags->are_due()) agree_on_flags(schedule);
}

}  // namespace

void barrier(Schedule& schedule) { go_up_and_down(schedule, Nothing{}); }

void allreduce_few(Schedule& schedule, const Operands& operands) {
  go_up_and_down(schedule, Values(schedule, operands));
}

}  // namespace pinion::transport::collectives
