#include "hooks/large_blocks.h"

#include <gtest/gtest.h>

#include <memory>

namespace pinion::hooks {
namespace {

TEST(LargeBlocks, KnowsABlockUntilItIsRemoved) {
  const auto blocks = std::make_unique<LargeBlocks>();
  blocks->add(pointer_to(0x10000), 0x8000);
  EXPECT_TRUE(blocks->may_hold(pointer_to(0x10000)));
  EXPECT_TRUE(blocks->contains({0x11000, 0x18000}));
  EXPECT_FALSE(blocks->contains({0x11000, 0x18001}));
  EXPECT_TRUE(blocks->is_live(blocks->block_around({0x11000, 0x11001})));
  EXPECT_FALSE(blocks->is_live({0x10000, 0x19000}));
  EXPECT_EQ(blocks->remove(pointer_to(0x10000)), 0x8000);
  EXPECT_FALSE(blocks->is_live({0x10000, 0x18000}));
  EXPECT_FALSE(blocks->may_hold(pointer_to(0x10000)));
  EXPECT_FALSE(blocks->contains({0x11000, 0x12000}));
}

TEST(LargeBlocks, WhenFullItForgetsButNeverErrs) {
  const auto blocks = std::make_unique<LargeBlocks>();
  constexpr uintptr_t kCount = 40000;
  for (uintptr_t i = 1; i <= kCount; ++i) blocks->add(pointer_to(i << 20), i);
  size_t known = 0;
  for (uintptr_t i = 1; i <= kCount; ++i) {
    const size_t size = blocks->remove(pointer_to(i << 20));
    ASSERT_TRUE(size == i || size == 0);
    known += size > 0 ? 1 : 0;
  }
  EXPECT_GT(known, 10000);
  EXPECT_LT(known, kCount);
}

}  // namespace
}  // namespace pinion::hooks
