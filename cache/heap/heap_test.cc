#include "cache/heap/heap.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <map>
#include <random>
#include <thread>

namespace pinion::cache::heap {
namespace {

// A heap is never destroyed, and takes a wide range of addresses, so the tests share one.
Heap& the_heap() {
  static Heap* const heap = *Heap::create();
  return *heap;
}

size_t resident_bytes() {
  struct stat status {};
  fstat(the_heap().address().file.open()->get(), &status);
  return status.st_blocks * 512;
}

void* nowhere(size_t) { return nullptr; }

// Random calls, beside a model of what the blocks must hold. A block is marked at its ends and once
// in each page.
class Walk {
 public:
  explicit Walk(unsigned seed) : random_(seed) {}

  void run(int steps) {
    for (int step = 0; step < steps && !testing::Test::HasFailure(); ++step) {
      const unsigned choice = random_() % 8;
      if (live_.empty() || (choice < 4 && live_.size() < 40)) {
        allocate();
      } else if (choice < 6) {
        reallocate();
      } else {
        heap_.deallocate(take().start);
      }
    }
    while (!live_.empty()) heap_.deallocate(take().start);
  }

 private:
  struct Block {
    char* start;
    size_t size;
    char mark;
  };

  static bool holds(const Block& block, size_t size, char mark) {
    for (size_t at = 0; at < size; at += 4 * kKiB) {
      if (block.start[at] != mark) return false;
    }
    return size < block.size || block.start[block.size - 1] == mark;
  }

  size_t some_size() {
    return 1 + random_() % (Heap::kSmallest << random_() % (random_() % 50 == 0 ? 12 : 6));
  }

  void put(Block block) {
    ASSERT_NE(block.start, nullptr);
    ASSERT_EQ(heap_.usable_size(block.start), block.size);
    ASSERT_NE(heap_.sharing(Range::of(block.start, block.size)), nullptr);
    const auto [at, is_new] = live_.emplace(block.start, block);
    ASSERT_TRUE(is_new);
    if (at != live_.begin()) {
      ASSERT_LE(std::prev(at)->first + std::prev(at)->second.size, block.start);
    }
    ASSERT_TRUE(std::next(at) == live_.end() || block.start + block.size <= std::next(at)->first);
    for (size_t i = 0; i < block.size; i += 4 * kKiB) block.start[i] = block.mark;
    block.start[block.size - 1] = block.mark;
  }

  Block take() {
    const Block block = live_.extract(std::next(live_.begin(), random_() % live_.size())).mapped();
    EXPECT_TRUE(holds(block, block.size, block.mark));
    return block;
  }

  void allocate() {
    const size_t size = some_size();
    const size_t alignment = size_t{1} << (random_() % 4 == 0 ? random_() % 23 : 0);
    const bool zeroed = random_() % 3 == 0;
    const Block block{static_cast<char*>(heap_.allocate(size, alignment, zeroed)), size,
                      static_cast<char>(1 + random_() % 100)};
    ASSERT_NE(block.start, nullptr);
    ASSERT_EQ(address_of(block.start) % std::max<size_t>(alignment, 16), 0);
    if (zeroed) {
      ASSERT_TRUE(block.start[0] == 0 && std::memcmp(block.start, block.start + 1, size - 1) == 0);
    }
    put(block);
  }

  void reallocate() {
    Block block = take();
    const size_t size = random_() % 2 == 0 ? some_size() : block.size + random_() % 9000;
    block.start = static_cast<char*>(heap_.reallocate(block.start, size, nowhere));
    ASSERT_NE(block.start, nullptr);
    ASSERT_TRUE(holds(block, std::min(size, block.size), block.mark));
    block.size = size;
    put(block);
  }

  Heap& heap_ = the_heap();
  std::mt19937 random_;
  std::map<char*, Block> live_;
};

// Another series: --gtest_shuffle --gtest_random_seed=N.
unsigned first_seed() { return testing::GTEST_FLAG(random_seed) * 100; }

TEST(Heap, RandomCallsKeepBlocksApartAndWhole) {
  for (unsigned seed = first_seed(); seed < first_seed() + 4; ++seed) {
    SCOPED_TRACE(seed);
    Walk(seed).run(3000);
    EXPECT_LE(the_heap().idle_bytes(), Heap::kMostIdleBytes);
  }
}

TEST(Heap, MoreThreadsThanArenas) {
  std::vector<std::jthread> threads;
  threads.reserve(kArenas + 2);
  for (unsigned i = 0; i < kArenas + 2; ++i)
    threads.emplace_back([i] { Walk(first_seed() + 10 + i).run(400); });
}

TEST(Heap, AnotherThreadMayFreeABlock) {
  void* block = nullptr;
  std::thread([&] { block = the_heap().allocate(kMiB); }).join();
  the_heap().deallocate(block);
  EXPECT_DEATH(the_heap().deallocate(block), "malloc has not given it");
}

TEST(Heap, AFreedBlockComesBackWithItsPages) {
  auto* block = static_cast<char*>(the_heap().allocate(kMiB));
  block[kMiB - 1] = 'x';
  the_heap().deallocate(block);
  ASSERT_EQ(the_heap().allocate(kMiB), block);
  EXPECT_EQ(block[kMiB - 1], 'x');
  the_heap().deallocate(block);
}

TEST(Heap, IdleMemoryGoesBackAboveTheCap) {
  the_heap().trim(0);
  const size_t before = resident_bytes();
  std::vector<void*> blocks(50);
  for (void*& block : blocks) block = std::memset(the_heap().allocate(4 * kMiB), 1, 4 * kMiB);
  EXPECT_GE(resident_bytes(), 200 * kMiB);
  for (void* block : blocks) the_heap().deallocate(block);
  EXPECT_LE(resident_bytes(), before + Heap::kMostIdleBytes + 4 * kMiB);
}

TEST(Heap, AProtectedPageIsNotSharedUntilItsBlockIsFreed) {
  void* block = the_heap().allocate(kMiB, page_size());
  const Range first = Range::of(block, page_size());
  ASSERT_EQ(mprotect(block, page_size(), PROT_NONE), 0);
  the_heap().for_pages_in(first,
                          [](Area& area, Range pages) { area.note_protection(pages, PROT_NONE); });
  EXPECT_EQ(the_heap().sharing(Range::of(block, kMiB)), nullptr);
  EXPECT_NE(the_heap().sharing({first.end, first.begin + kMiB}), nullptr);
  the_heap().deallocate(block);
  EXPECT_NE(the_heap().sharing(first), nullptr);
  EXPECT_EQ(*static_cast<char*>(block), 0);
}

}  // namespace
}  // namespace pinion::cache::heap
