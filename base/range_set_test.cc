#include "base/range_set.h"

#include <gtest/gtest.h>

namespace pinion {
namespace {

TEST(RangeSet, CoversAcrossNeighboursButNotAcrossAHole) {
  RangeSet set;
  set.add({10, 20});
  set.add({20, 40});
  EXPECT_TRUE(set.covers({15, 40}));
  EXPECT_FALSE(set.covers({9, 12}));
  EXPECT_FALSE(set.covers({39, 41}));
  set.remove({25, 30});
  EXPECT_EQ(set.count(), 3);
  EXPECT_FALSE(set.covers({15, 40}));
  EXPECT_TRUE(set.covers({30, 40}));
  set.remove(Range::everything());
  EXPECT_EQ(set.count(), 0);
}

}  // namespace
}  // namespace pinion
