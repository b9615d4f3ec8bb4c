#include "transport/fabric/networks.h"

#include <sched.h>

#include <map>
#include <numeric>

#include "transport/verbs/retry.h"

namespace pinion::transport {
namespace {

using verbs::kMostPorts;

// Long enough for a network that has to resolve the address first.
constexpr Clock::duration kPatienceWithoutAnswer = std::chrono::seconds(5);

// Names a port in the whole job. It stands for the rank in the datagrams of the survey.
Peer id_of(Peer rank, size_t port) { return rank * kMostPorts + port; }

// By own port: the ports that it reaches of each of the two witnesses, as bits.
using Reach = std::array<std::array<uint16_t, 2>, kMostPorts>;

struct Endpoint {
  std::unique_ptr<verbs::Adapter> adapter;
  std::unique_ptr<verbs::Datagrams> datagrams;  // Null if the port did not open.
};

std::vector<Endpoint> open_endpoints(Peer self, const VerbsOptions& options, uint64_t secret,
                                     const verbs::Offers& offers,
                                     std::span<const verbs::Port> ports) {
  std::vector<Endpoint> endpoints(std::min(ports.size(), kMostPorts));
  for (size_t i = 0; i < endpoints.size(); ++i) {
    if (offers[i].number == 0) continue;
    auto adapter = verbs::Adapter::open(options, ports[i]);
    if (!adapter) continue;
    endpoints[i].adapter = std::move(*adapter);
    auto datagrams = verbs::Datagrams::open(*endpoints[i].adapter, nullptr, id_of(self, i), secret);
    if (datagrams) endpoints[i].datagrams = std::move(*datagrams);
  }
  return endpoints;
}

std::vector<Reach> survey(Bootstrap& bootstrap, std::span<const Endpoint> endpoints,
                          Witnesses witnesses, Clock::duration patience) {
  std::array<verbs::Address, kMostPorts> own{};
  for (size_t i = 0; i < endpoints.size(); ++i) {
    if (endpoints[i].datagrams) own[i] = endpoints[i].datagrams->own_address();
  }
  std::vector<verbs::Address> addresses;
  for (const auto& of_rank : bootstrap.gather(own)) {
    addresses.insert(addresses.end(), of_rank.begin(), of_rank.end());
  }

  // Ports of the same number are the likeliest to share a rail, and so are tried first.
  std::vector<Ping> pings;
  std::vector<Ping> across_rails;
  for (size_t i = 0; i < endpoints.size(); ++i) {
    if (!endpoints[i].datagrams) continue;
    endpoints[i].datagrams->learn(addresses);
    for (const Peer rank : std::set{witnesses.next, witnesses.previous}) {
      for (size_t port = 0; rank != bootstrap.rank && port < kMostPorts; ++port) {
        const verbs::Address& other = addresses[id_of(rank, port)];
        const bool same_link = (other.lid == 0) == (own[i].lid == 0);
        if (other.datagram_qp != 0 && same_link) {
          (port == i ? pings : across_rails)
              .push_back({*endpoints[i].datagrams, id_of(rank, port)});
        }
      }
    }
  }
  std::ranges::copy(across_rails, std::back_inserter(pings));
  const auto poll = [&] {
    for (const Endpoint& endpoint : endpoints) {
      if (endpoint.datagrams) endpoint.datagrams->receive();
    }
  };
  await_answers(pings, poll, patience, kPatienceWithoutAnswer);

  Reach reach{};
  for (size_t i = 0; i < endpoints.size(); ++i) {
    for (size_t port = 0; endpoints[i].datagrams && port < kMostPorts; ++port) {
      const verbs::Datagrams& datagrams = *endpoints[i].datagrams;
      if (datagrams.has_answered(id_of(witnesses.next, port))) reach[i][0] |= 1U << port;
      if (datagrams.has_answered(id_of(witnesses.previous, port))) reach[i][1] |= 1U << port;
    }
  }
  return bootstrap.gather(reach, poll);
}

// By network: the ports that each rank has on it. A port that reaches no other is on none.
using Network = std::map<Peer, verbs::PortSet>;

std::vector<Network> networks_of(std::span<const Reach> reaches,
                                 std::span<const Witnesses> witnesses) {
  std::vector<Peer> parent(reaches.size() * kMostPorts);  // A disjoint-set forest of the ports.
  std::iota(parent.begin(), parent.end(), 0);
  const auto root_of = [&](Peer port) {
    while (parent[port] != port) port = parent[port] = parent[parent[port]];
    return port;
  };
  for (Peer rank = 0; rank < std::ssize(reaches); ++rank) {
    const std::array others = {witnesses[rank].next, witnesses[rank].previous};
    for (size_t own = 0; own < kMostPorts; ++own) {
      for (size_t side = 0; side < others.size(); ++side) {
        for (unsigned bits = reaches[rank][own][side]; bits != 0; bits &= bits - 1) {
          const Peer root = root_of(id_of(rank, own));
          parent[root] = root_of(id_of(others[side], std::countr_zero(bits)));
        }
      }
    }
  }
  std::map<Peer, Network> by_root;
  for (Peer port = 0; port < std::ssize(parent); ++port) {
    if (root_of(port) == port) continue;
    for (const Peer member : {port, root_of(port)}) {
      by_root[root_of(port)][member / kMostPorts].set(member % kMostPorts);
    }
  }
  std::vector<Network> networks;
  networks.reserve(by_root.size());
  for (auto& [root, network] : by_root) networks.push_back(std::move(network));
  return networks;
}

// Less is better: the most ranks, and then the fastest ports.
std::pair<ptrdiff_t, size_t> cost_of(const Network& network,
                                     std::span<const verbs::Applicant> applicants) {
  size_t grades = 0;
  for (const auto& [rank, ports] : network) {
    grades += applicants[rank].offers[std::countr_zero(ports.to_ulong())].speed_grade;
  }
  return {-std::ssize(network), grades};
}

}  // namespace

std::vector<Witnesses> Witnesses::of_all(std::span<const int> node_of) {
  std::map<int, size_t> place_of_node;
  std::vector<Peer> leaders;
  std::optional<Peer> follower;
  for (Peer rank = 0; rank < std::ssize(node_of); ++rank) {
    if (node_of[rank] < 0) continue;
    if (place_of_node.emplace(node_of[rank], leaders.size()).second) {
      leaders.push_back(rank);
    } else if (!follower) {
      follower = rank;
    }
  }
  std::vector<Witnesses> all;
  for (Peer rank = 0; rank < std::ssize(node_of); ++rank) {
    if (node_of[rank] < 0) {
      all.push_back({rank, rank});
    } else if (leaders.size() == 1 && leaders[0] == rank) {
      all.push_back({follower.value_or(rank), follower.value_or(rank)});
    } else {
      const size_t place = place_of_node[node_of[rank]] + leaders.size();
      all.push_back({leaders[(place + 1) % leaders.size()], leaders[(place - 1) % leaders.size()]});
    }
  }
  return all;
}

// On RoCE a ping to an address that does not resolve blocks for a second, so the endpoints are
// polled between any two.
void await_answers(std::span<const Ping> pings, const Bootstrap::Meanwhile& poll,
                   Clock::duration patience, Clock::duration longest) {
  Clock::time_point deadline = Clock::now() + longest;
  std::vector<verbs::Retry> retries(pings.size());
  bool has_answer = false;
  for (; !std::ranges::all_of(pings, &Ping::is_answered) && Clock::now() < deadline;
       sched_yield()) {
    for (size_t i = 0; i < pings.size(); ++i) {
      poll();
      const Clock::time_point now = Clock::now();
      if (now > deadline) return;
      if (pings[i].is_answered() || !retries[i].is_due(now) || !pings[i].from.has_room()) continue;
      retries[i].note_try(now);
      pings[i].from.ping(pings[i].to);
    }
    if (!has_answer && std::ranges::any_of(pings, &Ping::is_answered)) {
      has_answer = true;
      deadline = Clock::now() + patience;
    }
  }
}

void restrict_to_common_networks(Bootstrap& bootstrap, const VerbsOptions& options, uint64_t secret,
                                 std::span<const verbs::Port> own_ports,
                                 std::span<const Witnesses> witnesses, Clock::duration patience,
                                 std::span<verbs::Applicant> applicants) {
  const auto endpoints =
      open_endpoints(bootstrap.rank, options, secret, applicants[bootstrap.rank].offers, own_ports);
  std::vector<Network> networks =
      networks_of(survey(bootstrap, endpoints, witnesses[bootstrap.rank], patience), witnesses);
  std::ranges::stable_sort(networks, {},
                           [&](const Network& each) { return cost_of(each, applicants); });
  for (verbs::Applicant& applicant : applicants) {
    applicant.allowed_first = applicant.allowed_second = {};
  }
  if (networks.empty()) return;

  const Network& first = networks.front();
  const auto second = std::ranges::find_if(networks, [&](const Network& other) {
    const size_t ports_needed = &other == &first ? 2 : 1;
    return std::ranges::all_of(first, [&](const auto& member) {
      const auto found = other.find(member.first);
      return found != other.end() && found->second.count() >= ports_needed;
    });
  });
  for (const auto& [rank, ports] : first) {
    applicants[rank].allowed_first = ports;
    if (second != networks.end()) applicants[rank].allowed_second = second->at(rank);
  }
}

}  // namespace pinion::transport
