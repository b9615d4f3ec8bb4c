#include "transport/fabric/fabric.h"

#include <sys/syscall.h>

#include <algorithm>
#include <map>
#include <set>

#include "transport/fabric/self_lane.h"
#include "transport/fabric/verbs_start.h"
#include "transport/shm/handover.h"
#include "transport/shm/shm_lane.h"

namespace pinion::transport {
namespace {

int numa_node_if_bound(const Processors& own) {
  unsigned node = 0;
  const bool is_bound = own.domains[1] != Processors::kSeveral;
  return is_bound && syscall(SYS_getcpu, nullptr, &node, nullptr) == 0 ? static_cast<int>(node)
                                                                       : -1;
}

}  // namespace

struct Fabric::RankInfo {
  bool offers_shm() const { return segment.fd >= 0; }

  shm::NodeIdentity node;
  FileAddress segment;
  Processors processors;
  uint64_t secret;            // The first rank's is the job's.
  uint64_t insists_on_verbs;  // A whole word, so that no undefined padding is sent.
};

Fabric::Fabric(Bootstrap& bootstrap, const Options& options, cache::MemoryDomain& memory,
               const FindGpu& find_gpu)
    : self_(bootstrap.rank),
      choice_(options.lanes),
      segment_owner_(bootstrap.ranks, kNoSegment),
      has_verbs_(bootstrap.ranks) {
  if (choice_.shm || choice_.verbs) self_lane_ = std::make_unique<SelfLane>(self_);
  auto file = choice_.shm ? SharedFile::create("pinion-shm") : Failure{"not in PINION_LANES"};
  const RankInfo own{shm::NodeIdentity::own(), file ? file->address : FileAddress{},
                     Processors::own(), random_number(), choice_.verbs && !choice_.automatic};
  // Open MPI sends up to 256 bytes, with its header, inline. More would map a part of every peer's
  // segment into every rank.
  static_assert(sizeof own <= 240);
  const std::vector<RankInfo> infos = bootstrap.gather(own);
  std::vector<Processors> node;
  for (const RankInfo& info : infos) {
    if (info.node.boot_id == own.node.boot_id) node.push_back(info.processors);
  }
  crowding_ = crowding_of(own.processors, node);

  start_shm(bootstrap, infos, file);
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
    start_verbs(bootstrap, infos, options, memory, find_gpu);
  } else {
    notes_.emplace_back("verbs", "off (no rank is beyond shared memory)");
  }
}

Fabric::~Fabric() = default;

void Fabric::start_shm(Bootstrap& bootstrap, const std::vector<RankInfo>& infos,
                       const Result<SharedFile>& own_file) {
  std::vector<shm::Neighbour> node;
  for (Peer peer = 0; peer < bootstrap.ranks; ++peer) {
    const RankInfo& info = infos[peer];
    if (info.offers_shm() && info.node.boot_id == infos[self_].node.boot_id) {
      node.push_back({peer, info.node == infos[self_].node ? info.segment.pid : 0});
    }
  }
  Result<Descriptor> file = !own_file ? own_file.failure()
                            : node[0].pid == 0
                                ? Failure{"the node's first rank is in another PID namespace"}
                                : infos[node[0].peer].segment.open();
  const auto attach = [&]() -> Result<shm::Segment> {
    return file ? shm::Segment::attach(*file, node.size()) : file.failure();
  };
  auto segment = attach();
  constexpr Peer kWantsHandover = kNoSegment - 1;
  segment_owner_ = bootstrap.gather(segment             ? node[0].peer
                                    : own_file && !file ? kWantsHandover
                                                        : kNoSegment);

  if (std::ranges::count(segment_owner_, kWantsHandover) > 0) {
    auto mailbox = segment_owner_[self_] == kWantsHandover ? shm::Mailbox::open() : Failure{};
    const auto mailboxes = bootstrap.gather(mailbox ? mailbox->address : shm::MailboxAddress{});
    if (own_file && node[0].peer == self_) {
      for (const shm::Neighbour& neighbour : node)
        shm::post((*own_file).file, mailboxes[neighbour.peer]);
    }
    bootstrap.first_rank_with(false);
    if (mailbox) {
      const std::string first_cause = file.failure().reason;
      file = mailbox->take(infos[node[0].peer].segment);
      segment = file ? attach() : Failure{first_cause + ", and " + file.failure().reason};
    }
    segment_owner_ = bootstrap.gather(segment ? node[0].peer : kNoSegment);
  }
  if (!segment) return note_failure("shm", choice_.shm, segment.failure());
  shm_lane_ = std::make_unique<shm::ShmLane>(std::move(*segment), node, self_,
                                             crowding_ != Crowding::kNone);
  const auto sharing = std::count(segment_owner_.begin(), segment_owner_.end(), node[0].peer);
  notes_.emplace_back("shm", "on, among " + std::to_string(sharing) + " of " +
                                 std::to_string(bootstrap.ranks) + " ranks");
}

void Fabric::start_verbs(Bootstrap& bootstrap, const std::vector<RankInfo>& infos,
                         const Options& options, cache::MemoryDomain& memory,
                         const FindGpu& find_gpu) {
  std::map<decltype(shm::NodeIdentity::boot_id), int> nodes;
  std::vector<int> node_of;
  node_of.reserve(infos.size());
  for (const RankInfo& info : infos) {
    node_of.push_back(nodes.emplace(info.node.boot_id, nodes.size()).first->second);
  }
  const int local_rank = std::count(node_of.begin(), node_of.begin() + self_, node_of[self_]);
  VerbsStart start = VerbsStart::run(
      bootstrap,
      {options, infos[0].secret, std::move(node_of), numa_node_if_bound(infos[self_].processors),
       crowding_ != Crowding::kNone, find_gpu ? find_gpu(local_rank) : ""},
      memory);
  has_verbs_ = start.has_lane;
  if (!start.lane) return note_failure("verbs", choice_.verbs, start.lane.failure());
  notes_.emplace_back("verbs", start.describe());
  adapter_events_ = &(*start.lane)->events();
  verbs_lane_ = std::move(*start.lane);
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

bool Fabric::connects_any(std::span<const Peer> members) const {
  std::set<Peer> segments;
  size_t on_verbs = 0;
  return std::ranges::any_of(members, [&](Peer peer) {
    const Peer owner = segment_owner_[peer];
    return (has_verbs_[peer] && ++on_verbs > 1) ||
           (owner != kNoSegment && !segments.insert(owner).second);
  });
}

size_t Fabric::count_reached(std::span<const Peer> members) const {
  return std::ranges::count_if(members, [this](Peer peer) {
    return peer != self_ && (share_segment(self_, peer) || (has_verbs_[self_] && has_verbs_[peer]));
  });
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
