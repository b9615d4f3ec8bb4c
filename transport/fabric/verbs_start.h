// Starts the verbs lane on all ranks together.
//
// Each node's ranks share its ports out, and try their choice across nodes. If any of those tries
// fails, all ports are tried, and the ranks choose again among those on a common network.
#pragma once

#include "transport/fabric/bootstrap.h"
#include "transport/verbs/verbs_lane.h"

namespace pinion::transport {

struct VerbsWishes {
  const Options& options;
  uint64_t secret;
  std::vector<int> node_of;  // By rank: a number that the ranks of one machine share.
  int numa_node;             // That this rank is bound to, or -1.
  bool is_crowded;
  std::string gpu;  // The PCI address of the one that this rank is likely to use, or empty.
};

struct VerbsStart {
  static VerbsStart run(Bootstrap& bootstrap, const VerbsWishes& wishes,
                        cache::MemoryDomain& memory);

  // For the statistics.
  std::string describe();

  Result<std::unique_ptr<verbs::VerbsLane>> lane;
  std::vector<bool> has_lane;  // By rank. All of those reach each other.
};

}  // namespace pinion::transport
