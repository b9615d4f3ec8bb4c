// Whether traffic between two PCI devices stays below the processor.
#pragma once

#include <algorithm>
#include <filesystem>

namespace pinion::transport::verbs {

// The paths are the devices' real ones in sysfs, as in
// /sys/devices/pci0000:00/0000:00:01.0/0000:01:00.0: a root complex, a root port, and any switches.
//
// Behind different root ports an adapter reads a GPU's memory at a fraction of the link's speed,
// and NCCL stages too. Where the paths show no port, as in many virtual machines, nothing is known.
inline bool are_far_apart(const std::filesystem::path& one, const std::filesystem::path& other) {
  const auto root_port_of = [](const std::filesystem::path& device) {
    const auto root = std::find_if(device.begin(), device.end(), [](const auto& part) {
      return part.native().starts_with("pci");
    });
    return std::distance(root, device.end()) > 2 ? *std::next(root) : std::filesystem::path();
  };
  const auto first = root_port_of(one);
  const auto second = root_port_of(other);
  return !first.empty() && !second.empty() && first != second;
}

// The links between the two, or UINT8_MAX unless they are below one root complex.
inline uint8_t hops_between(const std::filesystem::path& one, const std::filesystem::path& other) {
  const auto [first, second] = std::mismatch(one.begin(), one.end(), other.begin(), other.end());
  const bool share_root = std::any_of(
      one.begin(), first, [](const auto& part) { return part.native().starts_with("pci"); });
  return share_root ? std::distance(first, one.end()) + std::distance(second, other.end())
                    : UINT8_MAX;
}

// Empty if there is no such device. `address` is as in "0000:01:00.0".
inline std::filesystem::path pci_path_of(const std::string& address) {
  std::error_code unknown;
  return address.empty() ? ""
                         : std::filesystem::canonical("/sys/bus/pci/devices/" + address, unknown);
}

}  // namespace pinion::transport::verbs
