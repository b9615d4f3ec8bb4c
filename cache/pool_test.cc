#include "cache/pool.h"

#include <gtest/gtest.h>

#include <map>
#include <random>

namespace pinion::cache {
namespace {

TEST(Pool, BlocksAreAlignedAndApart) {
  Pool pool;
  std::mt19937 random(1);
  std::map<uintptr_t, uintptr_t> live;
  for (int step = 0; step < 20000; ++step) {
    const size_t size = random() % (size_t{1} << random() % 23);
    const size_t alignment = size_t{1} << (random() % 8 == 0 ? random() % 24 : 0);
    const Range block = Range::of(pool.allocate(size, alignment), std::max<size_t>(size, 1));
    ASSERT_EQ(block.begin % std::max(alignment, Pool::kLeastAlignment), 0);
    ASSERT_TRUE(pool.contains(block));
    const auto [at, fresh] = live.emplace(block.begin, block.end);
    ASSERT_TRUE(fresh && (at == live.begin() || std::prev(at)->second <= block.begin));
    ASSERT_TRUE(std::next(at) == live.end() || block.end <= std::next(at)->first);
    if (live.size() < 200) continue;
    const auto freed = live.extract(std::next(live.begin(), random() % live.size()));
    ASSERT_GE(pool.deallocate(pointer_to(freed.key())), freed.mapped() - freed.key());
  }
}

TEST(Pool, AFreedBlockComesBackWithItsPages) {
  Pool pool;
  for (const size_t size : {size_t{100}, kMiB, 10 * kMiB}) {
    auto* block = static_cast<char*>(pool.allocate(size));
    block[size - 1] = 'x';
    pool.deallocate(block);
    ASSERT_EQ(pool.allocate(size), block);
    EXPECT_EQ(block[size - 1], 'x');
  }
}

TEST(Pool, RefusesWhatIsNotALiveBlock) {
  Pool pool;
  auto* block = static_cast<char*>(pool.allocate(256));
  EXPECT_EQ(pool.deallocate(block + 64), 0);
  EXPECT_EQ(pool.deallocate(block + 256), 0);
  EXPECT_EQ(pool.deallocate(&pool), 0);
  EXPECT_EQ(pool.deallocate(block), 256);
  EXPECT_EQ(pool.deallocate(block), 0);
  EXPECT_EQ(pool.allocate(SIZE_MAX), nullptr);
}

TEST(Pool, AHugeBlockTakesNoMoreThanItsSize) {
  Pool pool;
  void* block = pool.allocate(kGiB + kMiB);
  EXPECT_EQ(pool.deallocate(block), kGiB + kMiB);
  EXPECT_FALSE(pool.contains(Range::of(block, 1)));
}

TEST(Pool, IdleMemoryOverTheCapGoesBack) {
  Pool pool;
  constexpr size_t kSize = Pool::kMostIdleBytes / 2;
  const std::array blocks = {pool.allocate(kSize), pool.allocate(kSize), pool.allocate(kSize)};
  for (void* block : blocks) pool.deallocate(block);
  EXPECT_FALSE(pool.contains(Range::of(blocks[0], kSize)));
  EXPECT_TRUE(pool.contains(Range::of(blocks[1], kSize)));
}

}  // namespace
}  // namespace pinion::cache
