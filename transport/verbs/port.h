// Chooses the port that a rank uses, and how its packets are addressed there.
//
// Without an option it is an active one: InfiniBand before Ethernet, which may be the management
// network; then the fastest; then the nearest to this processor.
#pragma once

#include <string>

#include "base/options.h"
#include "transport/verbs/library.h"

namespace pinion::transport::verbs {

struct Port {
  bool is_roce() const { return attributes.link_layer == IBV_LINK_LAYER_ETHERNET; }
  std::string describe() const;

  std::string device;
  uint8_t number = 0;
  ibv_device_attr limits{};
  ibv_port_attr attributes{};
  ibv_gid gid{};
  int gid_index = 0;
  uint16_t partition_index = 0;
  int distance = 0;  // NUMA.
};

struct OpenPort {
  Port port;
  Owned<ibv_context> context;
};

Result<OpenPort> open_best_port(const Library& verbs, const VerbsOptions& options);

}  // namespace pinion::transport::verbs
