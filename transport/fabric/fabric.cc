#include "transport/fabric/fabric.h"

#include <algorithm>

#include "transport/fabric/self_lane.h"
#include "transport/shm/shm_lane.h"
#include "transport/verbs/verbs_lane.h"

namespace pinion::transport {
namespace {

// Long enough for a crowded node, and for a network that has to resolve the address first.
constexpr Clock::duration kProbePatience = std::chrono::seconds(5);

// The next rank after `self`, round the job, that has the verbs lane. `self` if no other rank has
// it.
Peer next_on_verbs(const std::vector<verbs::Address>& addresses, Peer self) {
  Peer peer = self;
  do {
    peer = (peer + 1) % static_cast<int>(addresses.size());
  } while (addresses[peer].datagram_qp == 0);
  return peer;
}

}  // namespace

struct Fabric::RankInfo {
  bool offers_shm() const { return segment.fd >= 0; }

  shm::NodeIdentity node;
  shm::SegmentAddress segment;
  Processors processors;
  uint64_t secret;            // The first rank's is the job's.
  uint64_t insists_on_verbs;  // A whole word, so that no undefined padding is sent.
};

Fabric::Fabric(Bootstrap& bootstrap, const Options& options, cache::MemoryDomain& memory)
    : self_(bootstrap.rank),
      choice_(options.lanes),
      segment_owner_(bootstrap.ranks, kNoSegment),
      has_verbs_(bootstrap.ranks) {
  if (choice_.shm || choice_.verbs) self_lane_ = std::make_unique<SelfLane>(self_);
  auto file = choice_.shm ? shm::SegmentFile::create() : Failure{"not in PINION_LANES"};
  const RankInfo own{shm::NodeIdentity::own(), file ? file->address : shm::SegmentAddress{},
                     Processors::own(), random_number(), choice_.verbs && !choice_.automatic};
  // Open MPI sends up to 256 bytes, with its header, inline. More would map a part of every peer's
  // segment into every rank.
  static_assert(sizeof own <= 240);
  const std::vector<RankInfo> infos = bootstrap.gather(own);
  std::vector<Processors> node;
  for (const RankInfo& info : infos) {
    if (info.node.boot_id == own.node.boot_id) node.push_back(info.processors);
  }
  local_ranks_ = node.size();
  crowding_ = crowding_of(own.processors, node);

  start_shm(bootstrap, infos, file ? std::nullopt : std::optional(file.failure()));
  for (Peer peer = 0; peer < bootstrap.ranks; ++peer) {
    const auto [socket, numa_node, cache] = infos[peer].processors.domains;
    const Peer first = segment_owner_[peer] == kNoSegment ? peer : segment_owner_[peer];
    locations_.push_back({first, socket, numa_node, cache});
  }

  bool wanted = false;
  for (Peer peer = 0; peer < bootstrap.ranks; ++peer) {
    wanted |= infos[peer].insists_on_verbs != 0 || (peer > 0 && !share_segment(0, peer));
  }
  if (wanted) {
    start_verbs(bootstrap, options, infos[0].secret, memory);
  } else {
    notes_.emplace_back("verbs", "off (no rank is beyond shared memory)");
  }
}

Fabric::~Fabric() = default;

void Fabric::start_shm(Bootstrap& bootstrap, const std::vector<RankInfo>& infos,
                       const std::optional<Failure>& own_failure) {
  std::vector<shm::Neighbour> node;
  for (Peer peer = 0; peer < bootstrap.ranks; ++peer) {
    if (infos[peer].offers_shm() && infos[peer].node == infos[self_].node) {
      node.push_back({peer, infos[peer].segment.pid});
    }
  }
  auto segment =
      own_failure ? *own_failure : shm::Segment::attach(infos[node[0].peer].segment, node.size());
  segment_owner_ = bootstrap.gather(segment ? node[0].peer : kNoSegment);
  if (!segment) return note_failure("shm", choice_.shm, segment.failure());
  shm_lane_ = std::make_unique<shm::ShmLane>(std::move(*segment), node, self_,
                                             crowding_ != Crowding::kNone);
  const auto sharing = std::count(segment_owner_.begin(), segment_owner_.end(), node[0].peer);
  notes_.emplace_back("shm", "on, among " + std::to_string(sharing) + " of " +
                                 std::to_string(bootstrap.ranks) + " ranks");
}

// Each rank sends a datagram to the next. If all get an answer, all ranks are on one RDMA network.
void Fabric::start_verbs(Bootstrap& bootstrap, const Options& options, uint64_t secret,
                         cache::MemoryDomain& memory) {
  cache::Limits limits =
      cache::Limits::for_this_node(local_ranks_, verbs::VerbsLane::pinned_bytes());
  limits.bytes = options.cache_max_bytes.value_or(limits.bytes);
  limits.regions = options.cache_max_regions.value_or(limits.regions);
  const size_t peers = choice_.automatic ? bootstrap.ranks - local_ranks_ : 0;
  auto opened = choice_.verbs
                    ? verbs::VerbsLane::open({self_, peers, secret, options.verbs, memory, limits})
                    : Failure{"not in PINION_LANES"};
  verbs::VerbsLane* lane = opened ? opened->get() : nullptr;
  const auto addresses =
      bootstrap.gather(lane ? lane->datagrams().own_address() : verbs::Address{});

  bool unanswered = false;
  if (lane) {
    lane->datagrams().learn(addresses);
    const Peer next = next_on_verbs(addresses, self_);
    unanswered = next != self_ && !lane->connections().probe(next, kProbePatience);
  }
  const auto cut_off = bootstrap.first_rank_with(unanswered, [&] {
    if (lane) lane->connections().poll();
  });
  for (Peer peer = 0; peer < bootstrap.ranks; ++peer) {
    has_verbs_[peer] = !cut_off && addresses[peer].datagram_qp != 0;
  }
  if (!lane) return note_failure("verbs", choice_.verbs, opened.failure());
  if (cut_off) {
    return note_failure("verbs", choice_.verbs,
                        {"rank " + std::to_string(next_on_verbs(addresses, *cut_off)) +
                         " does not answer rank " + std::to_string(*cut_off)});
  }
  limits = lane->limits();
  notes_.emplace_back("verbs", "on, by " + lane->adapter().port().describe() +
                                   "; the cache pins at most " + std::to_string(limits.bytes) +
                                   " bytes in " + std::to_string(limits.regions) + " regions");
  adapter_events_ = &lane->events();
  verbs_lane_ = std::move(*opened);
}

void Fabric::note_failure(const std::string& lane, bool chosen, const Failure& failure) {
  notes_.emplace_back(lane, "off (" + failure.reason + ")");
  if (chosen && !choice_.automatic) {
    failure_ = {"PINION_LANES names " + lane + ", which cannot start on rank " +
                std::to_string(self_) + ": " + failure.reason};
  }
}

bool Fabric::share_segment(Peer a, Peer b) const {
  return segment_owner_[a] != kNoSegment && segment_owner_[a] == segment_owner_[b];
}

bool Fabric::connects(std::span<const Peer> members) const {
  if (members.size() == 1) return self_lane_ != nullptr;
  return share_memory(members) ||
         std::all_of(members.begin(), members.end(), [&](Peer peer) { return has_verbs_[peer]; });
}

bool Fabric::share_memory(std::span<const Peer> members) const {
  return std::all_of(members.begin(), members.end(),
                     [&](Peer peer) { return share_segment(members[0], peer); });
}

Routes Fabric::routes() const {
  Routes routes(has_verbs_.size());
  for (Peer peer = 0; peer < static_cast<Peer>(routes.size()); ++peer) {
    routes[peer] = peer == self_                ? self_lane_.get()
                   : share_segment(self_, peer) ? shm_lane_.get()
                   : has_verbs_[peer]           ? verbs_lane_.get()
                                                : nullptr;
  }
  return routes;
}

Presence* Fabric::presence_of(Peer peer) {
  if (share_segment(self_, peer)) return &shm_lane_->presence(peer);
  return peer == self_ ? unshared_presence_.get() : nullptr;
}

bool Fabric::has_neighbour_on(int core) const {
  return shm_lane_ && shm_lane_->has_neighbour_on(core);
}

}  // namespace pinion::transport
