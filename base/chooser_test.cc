#include "base/chooser.h"

#include <gtest/gtest.h>

namespace pinion {
namespace {

using Costs = std::array<Cost, 3>;
using OfThree = Chooser<int, 3>;

// The mean cost of a piece.
double work(OfThree& chooser, Costs costs, int pieces) {
  double sum = 0;
  for (int i = 0; i < pieces; ++i) {
    const int way = chooser.pick();
    chooser.note(way, costs[way]);
    sum += costs[way];
  }
  return sum / pieces;
}

TEST(Chooser, SpendsLittleOnTheSlowerWays) {
  for (const auto costs : {Costs{100, 700, 300}, {700, 100, 700}, {110, 900, 100}}) {
    OfThree chooser;
    EXPECT_LT(work(chooser, costs, 100000), 101);
  }
}

TEST(Chooser, LeavesAWayThatHasBecomeSlow) {
  OfThree chooser;
  work(chooser, {40, 200, 100}, 10000);
  ASSERT_EQ(chooser.best(), 0);
  work(chooser, {400, 200, 100}, 4);
  EXPECT_EQ(chooser.best(), 2);
}

TEST(Chooser, ReturnsToAWayThatHasBecomeFast) {
  OfThree chooser;
  work(chooser, {400, 100, 120}, 10000);
  ASSERT_EQ(chooser.best(), 1);
  work(chooser, {40, 100, 120}, 2000);
  EXPECT_EQ(chooser.best(), 0);
}

TEST(Chooser, PassesOverOneInterruptedPiece) {
  OfThree chooser;
  work(chooser, {90, 100, 100}, 10000);
  chooser.note(0, 100000);
  EXPECT_EQ(chooser.best(), 0);
}

}  // namespace
}  // namespace pinion
