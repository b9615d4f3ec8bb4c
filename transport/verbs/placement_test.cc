#include "transport/verbs/placement.h"

#include <gtest/gtest.h>

#include <set>

namespace pinion::transport::verbs {
namespace {

// Eight adapters, four on each socket. Each shares a PCI switch with one GPU.
Applicant rank_on(int socket, std::optional<uint32_t> gpu = {}) {
  Applicant rank;
  for (uint32_t i = 0; i < 8; ++i) {
    rank.offers[i] = {i, 1, 0, static_cast<uint8_t>(gpu == i ? 4 : UINT8_MAX),
                      static_cast<uint8_t>(static_cast<int>(i / 4) == socket ? 0 : 21)};
  }
  return rank;
}

TEST(Placement, RanksSpreadOverTheAdaptersOfTheirSocket) {
  std::vector<Applicant> node(16, rank_on(0));
  std::fill(node.begin() + 8, node.end(), rank_on(1));
  const std::vector<Placement> placed = place(node);
  for (size_t rank = 0; rank < node.size(); ++rank) {
    EXPECT_EQ(placed[rank].first.value() / 4, rank / 8);
    EXPECT_EQ(placed[rank].second.value() / 4, rank / 8);
    EXPECT_NE(placed[rank].first, placed[rank].second);
    EXPECT_EQ(placed[rank].ranks_on_device, 2);
  }
}

TEST(Placement, TheGpuCountsBeforeTheSocket) {
  const std::vector node = {rank_on(0, 6), rank_on(0, 6), rank_on(1, 1)};
  const std::vector<Placement> placed = place(node);
  EXPECT_EQ(placed[0].first, 6);
  EXPECT_EQ(placed[1].first, 6);
  EXPECT_EQ(placed[2].first, 1);
}

TEST(Placement, ASlowerPortIsNoSecondRail) {
  Applicant rank;
  rank.offers[0] = {0, 1, 1};
  rank.offers[1] = {1, 1, 0};
  const Placement placed = place({&rank, 1})[0];
  EXPECT_EQ(placed.first, 1);
  EXPECT_FALSE(placed.second);
}

TEST(Placement, OnlyAllowedPortsAreTaken) {
  Applicant rank = rank_on(0);
  rank.allowed_first = PortSet().set(5);
  rank.allowed_second = PortSet().set(7);
  EXPECT_EQ(place({&rank, 1})[0].first, 5);
  EXPECT_EQ(place({&rank, 1})[0].second, 7);
  rank.allowed_first.reset();
  EXPECT_FALSE(place({&rank, 1})[0].first);
}

}  // namespace
}  // namespace pinion::transport::verbs
