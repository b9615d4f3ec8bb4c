#include "transport/engine/device/staging.h"

#include <gtest/gtest.h>

#include <random>

namespace pinion::transport {
namespace {

constexpr size_t kCapacity = 32 * kMiB;

TEST(Staging, AHaloFitsAtOnce) {
  Staging staging(kCapacity);
  for (int face = 0; face < 26; ++face)
    EXPECT_EQ(staging.take_piece(face % 7, 256 * kKiB).value().size, 256 * kKiB);
}

TEST(Staging, PeersThatTakeNothingBackLeaveRoomForOthers) {
  Staging staging(kCapacity);
  for (Peer stuck = 0; stuck < 7; ++stuck) {
    while (staging.take_piece(stuck, kCapacity)) {
    }
  }
  EXPECT_TRUE(staging.take_piece(7, kCapacity));
}

TEST(Staging, PartsNeverOverlapAndAllComeBack) {
  Staging staging(kCapacity);
  std::map<size_t, std::pair<Peer, Part>> taken;
  std::minstd_rand random;
  for (int step = 0; step < 20000; ++step) {
    const auto peer = static_cast<Peer>(random() % 5);
    if (const auto part = staging.take_piece(peer, 1 + random() % (2 * kMiB))) {
      const auto [place, is_new] = taken.try_emplace(part->position, peer, *part);
      ASSERT_TRUE(is_new && part->lies_within(kCapacity));
      const auto next = std::next(place);
      ASSERT_TRUE(next == taken.end() || part->position + part->size <= next->first);
      const Part before = place == taken.begin() ? Part{} : std::prev(place)->second.second;
      ASSERT_LE(before.position + before.size, part->position);
    } else {
      const auto node = taken.extract(std::next(taken.begin(), random() % taken.size()));
      staging.give_back(node.mapped().first, node.mapped().second);
    }
  }
  for (const auto& [position, owned] : taken) staging.give_back(owned.first, owned.second);
  EXPECT_TRUE(staging.take(0, kCapacity));
}

}  // namespace
}  // namespace pinion::transport
