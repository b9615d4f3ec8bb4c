#include "base/processors.h"

#include <sched.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "base/system.h"

namespace pinion {
namespace {

constexpr uint64_t kWholeProcessor = 1000;

// In thousandths of a processor; 0 for no limit, which cgroup v2 writes as "max" and cgroup v1 as
// -1.
uint64_t quota_in(const std::string& folder, bool version_2) {
  const std::string text = version_2 ? read_short_file(folder + "/cpu.max")
                                     : read_short_file(folder + "/cpu.cfs_quota_us") +
                                           read_short_file(folder + "/cpu.cfs_period_us");
  char* rest = nullptr;
  const long long time = std::strtoll(text.c_str(), &rest, 10);
  const long long period = std::strtoll(rest, nullptr, 10);
  return time > 0 && period > 0 ? time * kWholeProcessor / period : 0;
}

// Splits off the text before the next `separator`.
std::string take_field(std::string_view& text, char separator) {
  std::string field(text.substr(0, text.find(separator)));
  text.remove_prefix(std::min(field.size() + 1, text.size()));
  return field;
}

// `list` is like "0-7,64-71".
int16_t first_if_it_covers(std::string_view list, decltype(Processors::mask) mask) {
  int16_t first = Processors::kSeveral;
  while (!list.empty()) {
    const std::string range = take_field(list, ',');
    char* rest = nullptr;
    const size_t low = std::strtoul(range.c_str(), &rest, 10);
    const size_t high = *rest == '-' ? std::strtoul(rest + 1, nullptr, 10) : low;
    if (first == Processors::kSeveral) first = low;
    for (size_t cpu = low; cpu <= high && cpu < mask.size(); ++cpu) mask[cpu] = false;
  }
  return mask.none() ? first : Processors::kSeveral;
}

}  // namespace

Processors Processors::own() {
  Processors processors;
  cpu_set_t allowed;
  // The call fails on a machine with more processors than a cpu_set_t holds.
  const bool known = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
  for (size_t cpu = 0; cpu < processors.mask.size(); ++cpu) {
    processors.mask[cpu] = !known || CPU_ISSET(cpu, &allowed);
  }
  processors.read_quota(read_short_file("/proc/self/cgroup"), "/sys/fs/cgroup");
  unsigned cpu = 0;
  unsigned numa_node = 0;
  syscall(SYS_getcpu, &cpu, &numa_node, nullptr);
  processors.read_domains("/sys/devices/system", cpu, numa_node);
  return processors;
}

void Processors::read_domains(const std::string& root, unsigned cpu, unsigned numa_node) {
  const std::string folder = root + "/cpu/cpu" + std::to_string(cpu);
  const auto domain_in = [&](const std::string& file) {
    return first_if_it_covers(read_short_file(file), mask);
  };
  domains = {domain_in(folder + "/topology/core_siblings_list"),
             domain_in(root + "/node/node" + std::to_string(numa_node) + "/cpulist"),
             domain_in(folder + "/cache/index3/shared_cpu_list")};
}

// A line of /proc/self/cgroup is "ID:CONTROLLERS:PATH", with no controllers for cgroup v2. A
// container may see its own group at the root of the file system, whatever PATH says, so the walk
// upwards includes the root.
void Processors::read_quota(const std::string& membership, const std::string& root) {
  for (std::string_view lines = membership; !lines.empty();) {
    const std::string line = take_field(lines, '\n');
    std::string_view path = line;
    take_field(path, ':');
    const std::string controllers = take_field(path, ':');
    const bool version_2 = controllers.empty();
    if (!version_2 && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    for (bool at_root = false; !at_root; path = path.substr(0, path.rfind('/'))) {
      at_root = !path.starts_with('/');
      const std::string folder = root + (version_2 ? "" : "/cpu") + std::string(path);
      const uint64_t found = quota_in(folder, version_2);
      struct stat status {};
      if (found != 0 && (quota == 0 || found <= quota) && stat(folder.c_str(), &status) == 0) {
        quota = found;
        quota_group = status.st_ino;
      }
    }
  }
}

Crowding crowding_of(const Processors& own, std::span<const Processors> node) {
  const auto confined_to = [&](const auto& cores) {
    return std::ranges::count_if(
        node, [&](const Processors& each) { return (each.mask & ~cores).none(); });
  };
  // The cores of this process, and of every process that shares a core with it.
  auto nearby = own.mask;
  for (const Processors& each : node) {
    if ((each.mask & own.mask).any()) nearby |= each.mask;
  }
  if (std::cmp_greater(confined_to(own.mask), own.mask.count()) ||
      std::cmp_greater(confined_to(nearby), nearby.count())) {
    return Crowding::kSharedCores;
  }
  const uint64_t sharing = std::ranges::count(node, own.quota_group, &Processors::quota_group);
  const bool over = own.quota_group != 0 && sharing > 1 && sharing * kWholeProcessor > own.quota;
  return over ? Crowding::kOverQuota : Crowding::kNone;
}

}  // namespace pinion
