// The lanes of a job, and who reaches whom by which.
//
// It is built by all ranks together, in a constant number of exchanges. What it says about a group
// of ranks follows only from facts that were gathered, so every member gets the same answer.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/options.h"
#include "base/processors.h"
#include "base/shared_file.h"
#include "base/statistics.h"
#include "cache/memory_domain.h"
#include "transport/fabric/bootstrap.h"
#include "transport/presence.h"

namespace pinion::transport {

namespace shm {
class ShmLane;
}  // namespace shm

class Fabric {
 public:
  // Gives the PCI address of the GPU that the node's rank of that number is likely to use.
  using FindGpu = std::function<std::string(int local_rank)>;

  // A lane that registers memory borrows its caches from `memory`.
  Fabric(Bootstrap& bootstrap, const Options& options, cache::MemoryDomain& memory,
         const FindGpu& find_gpu = nullptr);
  ~Fabric();

  // Whether every pair of `members` has a lane.
  bool connects(std::span<const Peer> members) const;

  // Whether some pair of them has.
  bool connects_any(std::span<const Peer> members) const;
  // To how many of them this rank has a lane, other than itself.
  size_t count_reached(std::span<const Peer> members) const;
  // Whether shared memory joins all of `members`.
  bool share_memory(std::span<const Peer> members) const;

  Routes routes() const;

  // Ranks are on the same node if shared memory joins them.
  const Location& location_of(Peer peer) const { return locations_[peer]; }

  // Null if no lane has an adapter.
  AdapterEvents* adapter_events() const { return adapter_events_; }

  // Whether this rank has to share its processors with others of the job.
  Crowding crowding() const { return crowding_; }

  Presence& presence() { return *presence_of(self_); }
  // Null for a rank beyond shared memory.
  Presence* presence_of(Peer peer);
  // Whether another rank of the job last waited on that core.
  bool has_neighbour_on(int core) const;

  // Which lanes are in use on this rank, and why the others are not.
  const Notes& notes() const { return notes_; }

  // Set if PINION_LANES names a lane that did not start on this rank.
  const std::optional<Failure>& failure() const { return failure_; }

 private:
  struct RankInfo;
  static constexpr Peer kNoSegment = -1;

  void start_shm(Bootstrap& bootstrap, const std::vector<RankInfo>& infos,
                 const Result<SharedFile>& own_file);
  void start_verbs(Bootstrap& bootstrap, const std::vector<RankInfo>& infos, const Options& options,
                   cache::MemoryDomain& memory, const FindGpu& find_gpu);
  void note_failure(const std::string& lane, bool chosen, const Failure& failure);
  bool share_segment(Peer a, Peer b) const;

  const Peer self_;
  const LaneChoice choice_;
  Crowding crowding_ = Crowding::kNone;
  std::vector<Peer> segment_owner_;  // By rank.
  std::vector<Location> locations_;  // By rank.
  std::vector<bool> has_verbs_;      // By rank.
  std::unique_ptr<Lane> self_lane_;
  std::unique_ptr<shm::ShmLane> shm_lane_;
  std::unique_ptr<Lane> verbs_lane_;
  AdapterEvents* adapter_events_ = nullptr;
  const std::unique_ptr<Presence> unshared_presence_ = std::make_unique<Presence>();
  Notes notes_;
  std::optional<Failure> failure_;
};

}  // namespace pinion::transport
