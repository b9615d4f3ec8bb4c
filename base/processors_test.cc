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

using Files = std::vector<std::pair<std::string, std::string>>;

std::string folder_with(const Files& files) {
  const std::filesystem::path root = testing::TempDir() + "/files";
  std::filesystem::remove_all(root);
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text << "\n";
  }
  return root;
}

TEST(Processors, ADomainCountsOnlyIfItHoldsTheWholeMask) {
  const std::string root = folder_with({{"cpu/cpu5/topology/core_siblings_list", "0-7,16-23"},
                                        {"cpu/cpu5/cache/index3/shared_cpu_list", "4-5,20,21"}});
  const auto domains_of = [&](uint64_t mask) {
    Processors processors{mask};
    processors.read_domains(root, 5, 0);
    return processors.domains;
  };
  constexpr int16_t kSeveral = Processors::kSeveral;
  EXPECT_EQ(domains_of(1 << 5 | 1 << 21), (std::array<int16_t, 3>{0, kSeveral, 4}));
  EXPECT_EQ(domains_of(1 << 5 | 1 << 6), (std::array<int16_t, 3>{0, kSeveral, kSeveral}));
  EXPECT_EQ(domains_of(1 << 5 | 1 << 8), (std::array<int16_t, 3>{kSeveral, kSeveral, kSeveral}));
}

uint64_t quota_with(const std::string& membership, const Files& files) {
  Processors processors;
  processors.read_quota(membership, folder_with(files));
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
