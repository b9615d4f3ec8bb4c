#include "base/processors.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <vector>

namespace pinion {
namespace {

// The crowding of the first of some processes that have these affinity masks.
Crowding crowding_with(const std::vector<uint64_t>& masks, uint64_t quota = 0) {
  std::vector<Processors> node;
  node.reserve(masks.size());
  for (const uint64_t mask : masks) node.push_back({mask, quota != 0 ? 1U : 0U, quota});
  return crowding_of(node[0], node);
}

TEST(Processors, CrowdingFollowsTheMasks) {
  EXPECT_EQ(crowding_with({0b01, 0b10}), Crowding::kNone);
  EXPECT_EQ(crowding_with({0b11, 0b11}), Crowding::kNone);
  EXPECT_EQ(crowding_with({0b11, 0b11, 0b11}), Crowding::kSharedCores);
  EXPECT_EQ(crowding_with({0b01, 0b01, 0b11110}), Crowding::kSharedCores);
  EXPECT_EQ(crowding_with({0b10, 0b01, 0b01}), Crowding::kNone);
  EXPECT_EQ(crowding_with({0b01, 0b10, 0b11}), Crowding::kSharedCores);
}

TEST(Processors, CrowdingFollowsTheQuota) {
  EXPECT_EQ(crowding_with({0b01, 0b10}, 2000), Crowding::kNone);
  EXPECT_EQ(crowding_with({0b01, 0b10}, 1500), Crowding::kOverQuota);
  EXPECT_EQ(crowding_with({0b01}, 500), Crowding::kNone);
}

uint64_t quota_with(const std::string& membership,
                    const std::vector<std::pair<std::string, std::string>>& files) {
  const std::filesystem::path root = testing::TempDir() + "/cgroups";
  std::filesystem::remove_all(root);
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text << "\n";
  }
  Processors processors;
  processors.read_quota(membership, root);
  EXPECT_EQ(processors.quota_group != 0, processors.quota != 0);
  return processors.quota;
}

TEST(Processors, TheLowestQuotaAboveTheProcessCounts) {
  EXPECT_EQ(quota_with("0::/job/step\n", {{"job/step/cpu.max", "max 100000"}}), 0);
  EXPECT_EQ(quota_with("0::/job/step\n",
                       {{"job/step/cpu.max", "400000 100000"}, {"job/cpu.max", "150000 100000"}}),
            1500);
  EXPECT_EQ(quota_with("0::/outside/the/container\n", {{"cpu.max", "50000 100000"}}), 500);
  EXPECT_EQ(
      quota_with("5:cpuset:/other\n4:cpu,cpuacct:/job\n", {{"cpu/job/cpu.cfs_quota_us", "200000"},
                                                           {"cpu/job/cpu.cfs_period_us", "100000"},
                                                           {"cpu/cpu.cfs_quota_us", "-1"},
                                                           {"cpu/cpu.cfs_period_us", "100000"}}),
      2000);
}

}  // namespace
}  // namespace pinion
