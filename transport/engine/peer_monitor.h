// The peers that are lost, and those that should be checked because a transfer has long been
// waiting for them. Needs the engine's lock.
#pragma once

#include <functional>
#include <map>
#include <set>

#include "transport/engine/matcher.h"
#include "transport/engine/open_transfers.h"

namespace pinion::transport {

class PeerMonitor {
 public:
  // Whether the communicator with that context has the peer.
  using Membership = std::function<bool(uint64_t context, Peer)>;

  explicit PeerMonitor(Membership membership) : membership_(std::move(membership)) {}

  // Why `peer` is lost, or for kAnyPeer, why a member of the communicator is. Null if it is not.
  // The caller must report a loss to the program.
  const Failure* loss_of(Peer peer, uint64_t context) {
    for (auto& [lost, loss] : lost_) {
      if (peer != lost && (peer != kAnyPeer || !membership_(context, lost))) continue;
      loss.must_report = false;
      return &loss.cause;
    }
    return nullptr;
  }

  // `must_report` says that messages to the peer may have been lost, and that no transfer is about
  // to fail and so report the loss.
  const Failure& note_loss(Peer peer, const Failure& cause, bool must_report) {
    const Failure text{"lost rank " + std::to_string(peer) + ": " + cause.reason};
    return (lost_[peer] = {text, must_report}).cause;
  }

  // Call it once in each period of checks. If no MPI call has reported a loss, the only messages
  // lost were sends that had completed, and their receiver may wait for ever. This ends the job,
  // since MPI makes an error fatal when no call can return it.
  void end_job_on_untold_loss() {
    constexpr int kPeriodsOfGrace = 10;
    for (auto& [peer, loss] : lost_) {
      if (!loss.must_report || ++loss.periods < kPeriodsOfGrace) continue;
      fatal("%s; messages to it cannot be delivered", loss.cause.reason.c_str());
    }
  }

  // Notes that a probe, which has no transfer, is waiting for `peer`.
  void await(Peer peer) { probed_.insert(peer); }

  // The peers that are awaited now, and were at the previous call too.
  std::vector<Peer> overdue(const Matcher& matcher, const OpenTransfers& open_transfers,
                            std::set<Peer> awaited) {
    awaited.merge(std::exchange(probed_, {}));
    matcher.for_each_receive([&](const Transfer& receive) { awaited.insert(receive.peer); });
    open_transfers.for_each([&](const Transfer* transfer) { awaited.insert(transfer->peer); });
    std::vector<Peer> peers;
    std::set_intersection(awaited.begin(), awaited.end(), awaited_before_.begin(),
                          awaited_before_.end(), std::back_inserter(peers));
    awaited_before_ = std::move(awaited);
    return peers;
  }

 private:
  struct Loss {
    Failure cause;
    bool must_report;
    int periods = 0;
  };

  const Membership membership_;
  std::map<Peer, Loss> lost_;
  std::set<Peer> probed_;
  std::set<Peer> awaited_before_;
};

}  // namespace pinion::transport
