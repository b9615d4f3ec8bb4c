#include "transport/shm/chooser.h"

#include <gtest/gtest.h>

namespace pinion::transport::shm {
namespace {

// The mean cost of a piece.
double work(Chooser& chooser, std::array<Cost, 2> costs, int pieces) {
  double sum = 0;
  for (int i = 0; i < pieces; ++i) {
    const bool way = chooser.pick();
    chooser.note(way, costs[way]);
    sum += costs[way];
  }
  return sum / pieces;
}

TEST(Chooser, SpendsLittleOnTheSlowerWay) {
  for (const auto costs : {std::array<Cost, 2>{100, 700}, {700, 100}, {110, 100}}) {
    Chooser chooser;
    EXPECT_LT(work(chooser, costs, 100000), 101);
  }
}

TEST(Chooser, LeavesAWayThatHasBecomeSlow) {
  Chooser chooser;
  work(chooser, {40, 100}, 10000);
  ASSERT_FALSE(chooser.best());
  work(chooser, {400, 100}, 4);
  EXPECT_TRUE(chooser.best());
}

TEST(Chooser, ReturnsToAWayThatHasBecomeFast) {
  Chooser chooser;
  work(chooser, {400, 100}, 10000);
  ASSERT_TRUE(chooser.best());
  work(chooser, {40, 100}, 2000);
  EXPECT_FALSE(chooser.best());
}

TEST(Chooser, PassesOverOneInterruptedPiece) {
  Chooser chooser;
  work(chooser, {40, 100}, 10000);
  chooser.note(false, 100000);
  EXPECT_FALSE(chooser.best());
}

}  // namespace
}  // namespace pinion::transport::shm
