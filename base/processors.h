// The processors that a process may use: its affinity mask, where those lie in the machine, and the
// CPU quota of its cgroup.
#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <span>
#include <string>

namespace pinion {

struct Processors {
  static constexpr int16_t kSeveral = -1;

  static Processors own();

  // Reads `domains` from sysfs under `root`. `cpu` is one of the mask's, and in that NUMA node.
  void read_domains(const std::string& root, unsigned cpu, unsigned numa_node);

  // Reads the quota from the cgroup file systems under `root`. `membership` is the text of
  // /proc/self/cgroup. Of nested groups, the one with the lowest quota counts.
  void read_quota(const std::string& membership, const std::string& root);

  std::bitset<1024> mask;
  uint64_t quota_group = 0;  // The inode of the cgroup that has the quota, or 0.
  uint64_t quota = 0;        // In thousandths of a processor.
  // The socket, NUMA node and last-level cache that hold all of the mask, each named by its first
  // processor.
  std::array<int16_t, 3> domains{kSeveral, kSeveral, kSeveral};
  int16_t unused = 0;  // So that no undefined padding is sent.
};

enum class Crowding {
  kNone,
  kSharedCores,  // There are more processes than cores in their masks.
  kOverQuota,    // They have cores, but may not keep them all busy.
};

// How crowded the process `own` is. `node` lists all processes of its node, `own` included.
Crowding crowding_of(const Processors& own, std::span<const Processors> node);

}  // namespace pinion
