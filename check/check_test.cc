#include <gtest/gtest.h>

#include <random>
#include <set>

#include "check/checksum_matcher.h"
#include "check/footprint.h"

namespace pinion::check {
namespace {

TEST(Footprint, OverlapsExactlyWhereTwoBuffersShareAByte) {
  std::mt19937 random(1);
  const auto draw = [&](std::set<uintptr_t>& bytes) {
    Layout::Ref layout = Layout::bytes(1 + random() % 3);
    for (int depth = random() % 3; depth > 0; --depth) {
      layout = Layout::repeat(layout, 1 + random() % 5, static_cast<int>(random() % 21) - 8);
    }
    const Buffer buffer{1000 + random() % 32, layout->size(), layout};
    buffer.for_each_run(0, buffer.size, [&](const pinion::Run& run) {
      for (size_t i = 0; i < run.count * run.size; ++i) {
        bytes.insert(run.address + i / run.size * run.stride + i % run.size);
      }
    });
    return Footprint(buffer);
  };
  int interleaved = 0;
  for (int round = 0; round < 50000; ++round) {
    std::set<uintptr_t> first;
    std::set<uintptr_t> second;
    const Footprint a = draw(first);
    const Footprint b = draw(second);
    const bool shared = std::ranges::any_of(first, [&](auto at) { return second.contains(at); });
    ASSERT_EQ(a.overlaps(b), shared) << round;
    ASSERT_EQ(a.overlaps(b.span()),
              std::ranges::any_of(first, [&](auto at) { return b.span().contains(at); }));
    interleaved += !shared && a.span().overlaps(b.span());
  }
  EXPECT_GT(interleaved, 1000);
}

class Digests : public testing::Test {
 protected:
  static constexpr Channel kChannel{7, 1, 2};
  static constexpr Channel kAnything{7, Channel::kAny, Channel::kAny};

  void SetUp() override { changed.clear(); }
  void notice(uint64_t sum, Notice::Kind kind = {}) { book.add({kChannel, {1, sum}, kind}); }
  void receive(uint64_t sum) {
    book.open(kChannel);
    book.add(kChannel, kChannel, {{1, sum}, {}, {}});
  }

  static inline std::set<uint64_t> changed;
  ChecksumMatcher book{[](const Channel&, const auto& arrival, const Checksum*) {
    changed.insert(arrival.checksum.sum);
  }};
};

TEST_F(Digests, AChangeIsToldAsSoonAsBothAreHere) {
  notice(1);
  receive(2);
  receive(3);
  EXPECT_EQ(changed, std::set<uint64_t>{2});
  notice(4);
  EXPECT_EQ(changed, (std::set<uint64_t>{2, 3}));
}

TEST_F(Digests, AMessageMayOvertakeAnotherAndItsOwnDigest) {
  book.open(kAnything);
  notice(1);
  receive(2);
  notice(2);
  book.add(kAnything, kChannel, {{1, 1}, {}, {}});
  book.conclude();
  EXPECT_TRUE(changed.empty());
}

TEST_F(Digests, ThoseOfSeveralThreadsAreJudgedAtTheEnd) {
  notice(1, Notice::Kind::kUnordered);
  receive(2);
  EXPECT_TRUE(changed.empty());
  book.conclude();
  EXPECT_EQ(changed, std::set<uint64_t>{2});
}

TEST_F(Digests, TooManyThatAreUnpairedEndTheChecks) {
  for (size_t i = 0; i <= ChecksumMatcher::kMostUnpaired; ++i) receive(1);
  for (size_t i = 0; i <= ChecksumMatcher::kMostUnpaired; ++i) notice(2);
  book.conclude();
  EXPECT_TRUE(changed.empty());
}

TEST_F(Digests, AMessageWithoutOneIsNotBlamedOnTheNext) {
  notice(0, Notice::Kind::kUnknown);
  receive(1);
  notice(2);
  book.conclude();
  EXPECT_TRUE(changed.empty());
}

}  // namespace
}  // namespace pinion::check
