// The ports that a rank could use, and how its packets are addressed on each.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/options.h"
#include "transport/verbs/library.h"

namespace pinion::transport::verbs {

struct Port {
  bool is_roce() const { return attributes.link_layer == IBV_LINK_LAYER_ETHERNET; }
  int rate() const;  // In tenths of a gigabit a second.
  std::string describe() const;

  std::string device;
  uint8_t number = 0;
  ibv_device_attr limits{};
  ibv_port_attr attributes{};
  ibv_gid gid{};
  int gid_index = 0;
  uint16_t partition_index = 0;
  uint8_t traffic_class = 0;
  int numa_node = -1;
  std::filesystem::path pci_path{};
};

// Never empty. With `only_fast`, it leaves out those that the native MPI has a better way than,
// unless PINION_VERBS_DEVICE names them.
Result<std::vector<Port>> usable_ports(const VerbsOptions& options, bool only_fast);

// Null, with errno, on failure.
Owned<ibv_context> open_device(const Library& verbs, const std::string& name);

}  // namespace pinion::transport::verbs
