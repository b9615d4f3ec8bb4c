#include "transport/shm/chooser.h"

#include <gtest/gtest.h>

namespace pinion::transport::shm {
namespace {

// The mean cost of a piece.
float work(Chooser& chooser, std::array<float, 2> costs, int pieces) {
  float sum = 0;
  for (int i = 0; i < pieces; ++i) {
    const bool way = chooser.pick();
    chooser.note(way, costs[way]);
    sum += costs[way];
  }
  return sum / pieces;
}

TEST(Chooser, SpendsLittleOnTheSlowerWay) {
  for (const std::array<float, 2> costs : {std::array{0.1F, 0.7F}, {0.7F, 0.1F}, {0.11F, 0.1F}}) {
    Chooser chooser;
    EXPECT_LT(work(chooser, costs, 100000), 0.101);
  }
}

TEST(Chooser, LeavesAWayThatHasBecomeSlow) {
  Chooser chooser;
  work(chooser, {0.04, 0.1}, 10000);
  ASSERT_FALSE(chooser.best());
  work(chooser, {0.4, 0.1}, 4);
  EXPECT_TRUE(chooser.best());
}

TEST(Chooser, ReturnsToAWayThatHasBecomeFast) {
  Chooser chooser;
  work(chooser, {0.4, 0.1}, 10000);
  ASSERT_TRUE(chooser.best());
  work(chooser, {0.04, 0.1}, 2000);
  EXPECT_FALSE(chooser.best());
}

TEST(Chooser, PassesOverOneInterruptedPiece) {
  Chooser chooser;
  work(chooser, {0.04, 0.1}, 10000);
  chooser.note(false, 100);
  EXPECT_FALSE(chooser.best());
}

}  // namespace
}  // namespace pinion::transport::shm
