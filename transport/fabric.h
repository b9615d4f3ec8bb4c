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
#include "base/statistics.h"
#include "transport/exchange.h"
#include "transport/ledger.h"

namespace pinion::transport {

class Fabric {
 public:
  // `watcher` may be null if the options allow no lane that registers.
  Fabric(Exchange& exchange, const Options& options, cache::Watcher* watcher);

  // Whether every pair of `members` has a lane.
  bool connects(std::span<const Peer> members) const;

  // Whether that lane is shared memory.
  bool share_memory(std::span<const Peer> members) const;

  Routes routes() const;

  // Null if no lane registers memory. The engine's lock covers it.
  cache::RegistrationCache* registration_cache() const { return cache_; }

  // Whether this node has more ranks than processors.
  bool crowded() const;

  // Which lanes are in use on this rank, and why the others are not.
  const Notes& notes() const { return notes_; }

  // Set if PINION_LANES names a lane that did not start on this rank.
  const std::optional<Failure>& failure() const { return failure_; }

 private:
  struct Card;
  static constexpr Peer kNoSegment = -1;

  void start_shm(Exchange& exchange, const std::vector<Card>& cards,
                 const std::optional<Failure>& own_failure);
  void start_verbs(Exchange& exchange, const Options& options, uint64_t secret,
                   cache::Watcher& watcher);
  void note_failure(const std::string& lane, bool chosen, const Failure& failure);
  bool share_segment(Peer a, Peer b) const;

  const Peer self_;
  const LaneChoice choice_;
  int local_ranks_ = 0;
  std::vector<Peer> segment_owner_;  // By rank.
  std::vector<bool> has_verbs_;      // By rank.
  std::unique_ptr<Lane> self_lane_;
  std::unique_ptr<Lane> shm_lane_;
  std::unique_ptr<Lane> verbs_lane_;
  cache::RegistrationCache* cache_ = nullptr;
  Notes notes_;
  std::optional<Failure> failure_;
};

}  // namespace pinion::transport
