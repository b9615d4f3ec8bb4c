#include "transport/shm/shuttles.h"

#include <gtest/gtest.h>

#include <deque>
#include <random>

namespace pinion::transport::shm {
namespace {

constexpr RingShape kLargestShape{256, RingShape::kMostBytes};

class ShuttlesTest : public testing::Test {
 protected:
  const Mapping there_ = Mapping::anonymous(kLargestShape.footprint());
  const Mapping back_ = Mapping::anonymous(kLargestShape.footprint());
  std::array<Shuttles, 2> ends_{
      Shuttles({there_.data(), kLargestShape}, {back_.data(), kLargestShape}, true),
      Shuttles({back_.data(), kLargestShape}, {there_.data(), kLargestShape}, false)};
};

TEST_F(ShuttlesTest, AnAnswerGoesInTheSlotsOfItsQuestion) {
  constexpr size_t kBytes = 10 * kKiB;
  const uint32_t slot = ends_[0].find(kBytes).value();
  ends_[0].give_away(slot, kBytes);
  ends_[1].keep(slot, kBytes);
  EXPECT_EQ(ends_[1].find(kBytes), slot);
  EXPECT_EQ(ends_[1].start_of(slot), ends_[0].start_of(slot));
}

TEST_F(ShuttlesTest, PayloadsOnTheirWayNeverOverlap) {
  struct Payload {
    uint32_t slot;
    size_t size;
    std::byte value;
  };
  std::array<std::deque<Payload>, 2> to;
  std::minstd_rand random;
  int sent = 0;
  int refused = 0;
  for (int step = 0; step < 20000; ++step) {
    const size_t end = random() % 2;
    Shuttles& own = ends_[end];
    const size_t size = 1 + random() % (16 * kKiB);
    if (random() % 2 == 0 && !to[end].empty()) {
      const Payload got = to[end].front();
      to[end].pop_front();
      ASSERT_EQ(std::count(own.start_of(got.slot), own.start_of(got.slot) + got.size, got.value),
                got.size);
      own.keep(got.slot, got.size);
    } else if (const auto slot = own.find(size)) {
      const auto value = static_cast<std::byte>(++sent);
      std::fill_n(own.start_of(*slot), size, value);
      own.give_away(*slot, size);
      to[1 - end].push_back({*slot, size, value});
    } else {
      ++refused;
    }
  }
  EXPECT_GT(sent, 1000);
  EXPECT_GT(refused, 0);
}

}  // namespace
}  // namespace pinion::transport::shm
