#include "transport/shm/board.h"

#include <gtest/gtest.h>

namespace pinion::transport::shm {
namespace {

constexpr RingShape kShape{256, 1024 * kKiB};
constexpr size_t kBytes = kKiB;

struct Link {
  const Mapping memory = Mapping::anonymous(kShape.footprint());
  RingWriter out{memory.data(), kShape};
  RingReader in{memory.data(), kShape};
};

class BoardTest : public testing::Test {
 protected:
  // The payload is all `value`.
  std::optional<uint32_t> send(Link& link, uint64_t multicast, int value) {
    const std::vector<std::byte> payload(kBytes, static_cast<std::byte>(value));
    const auto slot =
        board_.post({multicast, 0, kBytes}, Buffer::of(payload.data(), kBytes), link.out);
    link.out.commit({}, kBytes, slot ? Place{Place::kBoard, *slot} : Place{});
    return slot;
  }

  int receive(Link& link) const {
    const Cell& cell = *link.in.peek();
    const int value = static_cast<int>(memory_.data()[cell.place().slot * Board::kSlotSize]);
    link.in.consume(cell);
    return value;
  }

  const Mapping memory_ = Mapping::anonymous(Board::kSize);
  Board board_{memory_.data()};
  Link first_;
  Link second_;
};

TEST_F(BoardTest, WritesAFragmentOnceForAllItsReaders) {
  const auto slot = send(first_, 1, 7);
  EXPECT_EQ(send(second_, 1, 8), slot);
  EXPECT_EQ(receive(first_), 7);
  EXPECT_EQ(receive(second_), 7);
}

TEST_F(BoardTest, KeepsASlotForASlowReaderAndGoesOnWithTheOthers) {
  send(first_, 1, 7);
  send(second_, 1, 7);
  receive(first_);
  int refused = 0;
  for (uint32_t i = 0; i < 3 * Board::kSlots; ++i) {
    if (send(first_, 2 + i, 9)) {
      EXPECT_EQ(receive(first_), 9);
    } else {
      ++refused;
      first_.in.consume(*first_.in.peek());
    }
  }
  EXPECT_EQ(refused, 3);
  EXPECT_EQ(receive(second_), 7);
}

}  // namespace
}  // namespace pinion::transport::shm
