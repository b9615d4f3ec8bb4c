#include "transport/fabric/verbs_start.h"

#include "transport/fabric/networks.h"
#include "transport/verbs/pci.h"

namespace pinion::transport {
namespace {

using verbs::VerbsLane;
using Addresses = std::array<verbs::Address, 2>;  // By rail.

class Starter {
 public:
  Starter(Bootstrap& bootstrap, const VerbsWishes& wishes, cache::MemoryDomain& memory)
      : bootstrap_(bootstrap),
        wishes_(wishes),
        options_(wishes.options),
        memory_(memory),
        self_(bootstrap.rank),
        local_ranks_(std::ranges::count(wishes.node_of, wishes.node_of[self_])),
        sizes_(verbs::Sizes::for_this_node(local_ranks_)) {}

  VerbsStart run() {
    exchange_offers();
    open_lane();
    if (!all_answer()) {
      const Peer witness = witnesses_[self_].next;
      const bool had_lane = static_cast<bool>(lane_);
      if (had_lane) lane_ = silence_of(witness);
      restrict_to_common_networks(bootstrap_, options_.verbs, wishes_.secret,
                                  had_lane ? ports_ : std::span<const verbs::Port>(), witnesses_,
                                  patience(), applicants_);
      open_lane();
    }
    std::vector<bool> has_lane;
    has_lane.reserve(addresses_.size());
    for (const Addresses& each : addresses_) has_lane.push_back(each[0].datagram_qp != 0);
    return {std::move(lane_), std::move(has_lane)};
  }

 private:
  Failure silence_of(Peer peer) const {
    return {"rank " + std::to_string(peer) + " does not answer rank " + std::to_string(self_) +
            " on a network that most ranks share"};
  }

  // On a crowded node a rank may wait for every other's time slice before it can answer.
  Clock::duration patience() const {
    using std::chrono::milliseconds;
    return milliseconds(300) + milliseconds(wishes_.is_crowded ? 10 * bootstrap_.ranks : 0);
  }

  void exchange_offers() {
    auto found = options_.lanes.verbs
                     ? verbs::usable_ports(options_.verbs, options_.lanes.automatic)
                     : Failure{"not in PINION_LANES"};
    if (found) {
      ports_ = std::move(*found);
      lane_ = Failure{"its ports are much slower than those of most ranks"};
    } else {
      lane_ = found.failure();
    }
    const verbs::Offers own = verbs::offers_for(ports_, verbs::pci_path_of(wishes_.gpu),
                                                wishes_.numa_node, !options_.verbs.ports.empty());
    for (const verbs::Offers& offers : bootstrap_.gather(own)) applicants_.push_back({offers});
    if (options_.lanes.automatic) verbs::rule_out_slow_ports(applicants_);
  }

  verbs::Placement own_placement() const {
    std::vector<verbs::Applicant> node;
    size_t own = 0;
    for (Peer rank = 0; rank < bootstrap_.ranks; ++rank) {
      if (rank == self_) own = node.size();
      if (wishes_.node_of[rank] == wishes_.node_of[self_]) node.push_back(applicants_[rank]);
    }
    return verbs::place(node)[own];
  }

  // Whether each rank of the node could have a connection to each of the others. Half of the
  // adapter's queue pairs are left for the native MPI.
  std::optional<Failure> lack_for(const verbs::Port& port, size_t ranks_on_device,
                                  size_t rails) const {
    const size_t peers = rails * (bootstrap_.ranks - local_ranks_);
    const std::string connections = std::to_string(peers) + " connections";
    if (!options_.lanes.automatic || peers == 0) return std::nullopt;
    if (locked_memory_limit().value_or(SIZE_MAX) < sizes_.most_pinned(peers)) {
      return Failure{"ulimit -l is too low for the lane's buffers and " + connections};
    }
    if (ranks_on_device * peers > static_cast<size_t>(port.limits.max_qp) / 2) {
      return Failure{port.device + " has too few queue pairs for " + connections +
                     " from each of " + std::to_string(ranks_on_device) + " ranks"};
    }
    return std::nullopt;
  }

  // A second adapter pins large buffers twice, so under a limit it is used only on request. One
  // queue pair cannot fill a port from NDR on, so such a port is its own second rail.
  const verbs::Port* second_port(const verbs::Placement& placement,
                                 const verbs::Port& first) const {
    constexpr int kRateOfNdr = 4000;
    if (lack_for(first, placement.ranks_on_device, 2)) return nullptr;
    if (placement.second && (!locked_memory_limit() || !options_.verbs.ports.empty())) {
      return &ports_[*placement.second];
    }
    const bool is_allowed = applicants_[self_].allowed_second[&first - ports_.data()];
    return is_allowed && first.rate() >= kRateOfNdr ? &first : nullptr;
  }

  // Half of the adapter's registrations are left for the native MPI.
  cache::Limits limits_for(const verbs::Port& port, size_t ranks_on_device, bool pins_twice) const {
    cache::Limits limits = cache::Limits::for_this_node(local_ranks_, sizes_.most_pinned(0));
    if (pins_twice && locked_memory_limit()) limits.bytes /= 2;
    limits.bytes = options_.cache_max_bytes.value_or(limits.bytes);
    limits.regions =
        std::min(options_.cache_max_regions.value_or(limits.regions),
                 std::max<size_t>(port.limits.max_mr / (pins_twice ? 4 : 2) / ranks_on_device, 1));
    return limits;
  }

  void open_lane() {
    const verbs::Placement placement = own_placement();
    if (placement.first) {
      const verbs::Port& first = ports_[*placement.first];
      const verbs::Port* second = second_port(placement, first);
      const size_t sharing = placement.ranks_on_device;
      const size_t peers = bootstrap_.ranks - (options_.lanes.shm ? local_ranks_ : 1);
      const auto lack = lack_for(first, sharing, 1);
      lane_ = lack ? *lack
                   : VerbsLane::open({self_, peers, wishes_.secret, options_.verbs, memory_, sizes_,
                                      limits_for(first, sharing, second && second != &first)},
                                     first, second);
    }
    Addresses own{};
    for_each_rail([&](size_t index, verbs::Datagrams& rail) { own[index] = rail.own_address(); });
    addresses_ = bootstrap_.gather(own);
    for_each_rail([&](size_t index, verbs::Datagrams& rail) {
      std::vector<verbs::Address> on_rail;
      on_rail.reserve(addresses_.size());
      for (const Addresses& each : addresses_) on_rail.push_back(each[index]);
      rail.learn(std::move(on_rail));
    });
  }

  template <class Visit>
  void for_each_rail(Visit visit) {
    for (size_t index = 0; lane_ && index < Addresses().size(); ++index) {
      if (verbs::Rail* rail = (*lane_)->rail(index)) visit(index, rail->datagrams());
    }
  }

  std::vector<Witnesses> witnesses_on(size_t rail) const {
    std::vector<int> node_of = wishes_.node_of;
    for (Peer rank = 0; rank < bootstrap_.ranks; ++rank) {
      if (addresses_[rank][rail].datagram_qp == 0) node_of[rank] = -1;
    }
    return Witnesses::of_all(node_of);
  }

  bool all_answer() {
    witnesses_ = witnesses_on(0);
    std::vector<Ping> pings;
    for_each_rail([&](size_t index, verbs::Datagrams& rail) {
      const Peer witness = witnesses_on(index)[self_].next;
      if (witness != self_) pings.push_back({rail, witness});
    });
    const auto poll = [this] {
      if (lane_) (*lane_)->poll_control();
    };
    await_answers(pings, poll, patience(), patience());
    return !bootstrap_.first_rank_with(!std::ranges::all_of(pings, &Ping::is_answered), poll);
  }

  Bootstrap& bootstrap_;
  const VerbsWishes& wishes_;
  const Options& options_;
  cache::MemoryDomain& memory_;
  const Peer self_;
  const int local_ranks_;
  const verbs::Sizes sizes_;
  std::vector<verbs::Port> ports_;
  std::vector<verbs::Applicant> applicants_;  // By rank, as are the next two.
  std::vector<Addresses> addresses_;
  std::vector<Witnesses> witnesses_;
  Result<std::unique_ptr<VerbsLane>> lane_ = Failure{};
};

}  // namespace

VerbsStart VerbsStart::run(Bootstrap& bootstrap, const VerbsWishes& wishes,
                           cache::MemoryDomain& memory) {
  return Starter(bootstrap, wishes, memory).run();
}

std::string VerbsStart::describe() {
  VerbsLane& own = **lane;
  std::string ports = own.rail(0)->adapter().port().describe();
  if (const verbs::Rail* second = own.rail(1)) {
    ports += ", and for large messages also " + second->adapter().port().describe();
  }
  return "on, by " + ports + "; the cache pins at most " + std::to_string(own.limits().bytes) +
         " bytes in " + std::to_string(own.limits().regions) + " regions";
}

}  // namespace pinion::transport
