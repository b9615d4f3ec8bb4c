#include "transport/verbs/placement.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "base/system.h"
#include "transport/verbs/pci.h"

namespace pinion::transport::verbs {
namespace {

// 0 from a node to itself, and if either is not known.
uint8_t numa_distance(int from, int to) {
  const std::string nodes = "/sys/devices/system/node/node";
  if (to < 0 || from == to) return 0;
  if (from < 0) return access((nodes + std::to_string(to)).c_str(), F_OK) == 0 ? 0 : UINT8_MAX;
  std::string row = read_short_file(nodes + std::to_string(from) + "/distance");
  char* next = row.data();
  long distance = 0;
  for (int column = 0; column <= to; ++column) distance = std::strtol(next, &next, 10);
  return distance > 0 ? std::min<long>(distance, UINT8_MAX) : UINT8_MAX;
}

// At equal rates InfiniBand comes first, since Ethernet may be the management network.
bool is_faster(const Port& port, const Port& other) {
  return std::pair(port.rate(), !port.is_roce()) > std::pair(other.rate(), !other.is_roce());
}

using Loads = std::map<std::pair<uint32_t, uint8_t>, size_t>;  // By device and number.

std::optional<size_t> take_best(const Offers& offers, PortSet allowed, Loads& loads) {
  const auto cost = [&](const Offer& offer) {
    return std::tuple(offer.speed_grade, offer.gpu_hops, offer.numa_distance,
                      loads[{offer.device, offer.number}], loads[{offer.device, 0}]);
  };
  std::optional<size_t> best;
  for (size_t i = 0; i < offers.size(); ++i) {
    if (offers[i].number == 0 || !allowed[i]) continue;
    if (!best || cost(offers[i]) < cost(offers[*best])) best = i;
  }
  if (best) {
    ++loads[{offers[*best].device, offers[*best].number}];
    ++loads[{offers[*best].device, 0}];
  }
  return best;
}

}  // namespace

Offers offers_for(std::span<const Port> ports, const std::filesystem::path& gpu, int numa_node,
                  bool all_alike) {
  Offers offers{};
  for (size_t i = 0; i < std::min(ports.size(), offers.size()); ++i) {
    const Port& port = ports[i];
    const auto faster =
        std::ranges::count_if(ports, [&](const Port& other) { return is_faster(other, port); });
    offers[i] = {static_cast<uint32_t>(std::hash<std::string>()(port.device)),
                 port.number,
                 static_cast<uint8_t>(all_alike ? 0 : faster),
                 hops_between(port.pci_path, gpu),
                 numa_distance(numa_node, port.numa_node),
                 static_cast<uint32_t>(all_alike ? 0 : port.rate())};
  }
  return offers;
}

void rule_out_slow_ports(std::span<Applicant> job) {
  std::vector<uint32_t> best;
  for (const Applicant& rank : job) {
    const uint32_t rate = std::ranges::max(rank.offers, {}, &Offer::rate).rate;
    if (rate != 0) best.push_back(rate);
  }
  if (best.empty()) return;
  const auto median = best.begin() + (std::ssize(best) - 1) / 2;
  std::ranges::nth_element(best, median);
  for (Applicant& rank : job) {
    for (Offer& offer : rank.offers) {
      if (offer.rate != 0 && 2 * offer.rate < *median) offer = {};
    }
  }
}

std::vector<Placement> place(std::span<const Applicant> node) {
  std::vector<Placement> placements(node.size());
  Loads first_loads;
  for (size_t rank = 0; rank < node.size(); ++rank) {
    placements[rank].first = take_best(node[rank].offers, node[rank].allowed_first, first_loads);
  }
  Loads loads = first_loads;
  for (size_t rank = 0; rank < node.size(); ++rank) {
    Placement& placement = placements[rank];
    if (!placement.first) continue;
    const Offers& offers = node[rank].offers;
    const Offer& first = offers[*placement.first];
    placement.ranks_on_device = first_loads[{first.device, 0}];
    // Halves of a message on rails of unequal speed would be slower than the whole on the faster.
    PortSet allowed = node[rank].allowed_second;
    for (size_t i = 0; i < offers.size(); ++i) {
      if (i == *placement.first || offers[i].speed_grade != first.speed_grade) allowed.reset(i);
    }
    placement.second = take_best(offers, allowed, loads);
  }
  return placements;
}

}  // namespace pinion::transport::verbs
