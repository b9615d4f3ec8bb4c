// Which of a node's ports each of its ranks takes.
//
// All ranks of the node compute this from the same offers, and so agree. A rank takes one of the
// fastest ports: the nearest to its GPU, then to its processors, then the one that the fewest ranks
// have taken. Its second rail, for large messages, is the next by the same rule.
#pragma once

#include <array>
#include <bitset>
#include <optional>
#include <span>
#include <vector>

#include "transport/verbs/port.h"

namespace pinion::transport::verbs {

constexpr size_t kMostPorts = 16;  // Of one rank. Any further ones are not used.
using PortSet = std::bitset<kMostPorts>;

// What a rank tells the others about one port. Less is better in all three grades.
struct Offer {
  uint32_t device = 0;  // A hash of its name.
  uint8_t number = 0;   // 0 if there is no port.
  uint8_t speed_grade = 0;
  uint8_t gpu_hops = 0;
  uint8_t numa_distance = 0;
  uint32_t rate = 0;  // As Port::rate gives it, or 0 if that does not count.
};
using Offers = std::array<Offer, kMostPorts>;

// `gpu` is a path in sysfs, or empty. `numa_node` is -1 unless the rank is bound to one. With
// `all_alike` the ports' speeds do not count.
Offers offers_for(std::span<const Port> ports, const std::filesystem::path& gpu, int numa_node,
                  bool all_alike);

struct Applicant {
  Offers offers;
  PortSet allowed_first = PortSet().set();
  PortSet allowed_second = PortSet().set();
};

// Withdraws the ports that are less than half as fast as the best that most ranks have. They are
// for management, and a rank whose fast port is down is better served by the native MPI.
void rule_out_slow_ports(std::span<Applicant> job);

struct Placement {
  std::optional<size_t> first;  // An index into the rank's offers.
  std::optional<size_t> second;
  size_t ranks_on_device = 0;  // That have their first rail on the same device, this one included.
};

std::vector<Placement> place(std::span<const Applicant> node);

}  // namespace pinion::transport::verbs
