// The peers that are lost, and those that should be checked because a transfer has long been
// waiting for them. Needs the engine's lock.
#pragma once

#include <map>
#include <set>

#include "transport/ledger.h"
#include "transport/matcher.h"

namespace pinion::transport {

class Vigil {
 public:
  // Why `peer` is lost, or for kAnyPeer, why any is. Null if it is not.
  const Failure* loss_of(Peer peer) const {
    if (lost_.empty()) [[likely]]
      return nullptr;
    const auto found = peer == kAnyPeer ? lost_.begin() : lost_.find(peer);
    return found == lost_.end() ? nullptr : &found->second;
  }

  const Failure& note_loss(Peer peer, const Failure& cause) {
    return lost_[peer] = {"lost rank " + std::to_string(peer) + ": " + cause.reason};
  }

  // For a wait that has no transfer.
  void await(Peer peer) { probed_ = peer; }

  // Those that were awaited at the last call too, and still are.
  std::vector<Peer> overdue(const Matcher& matcher, const Ledger& ledger, std::set<Peer> awaited) {
    if (probed_) awaited.insert(*std::exchange(probed_, std::nullopt));
    matcher.for_each_receive([&](const Transfer& receive) { awaited.insert(receive.peer); });
    ledger.for_each([&](const Transfer* transfer) { awaited.insert(transfer->peer); });
    std::vector<Peer> peers;
    std::set_intersection(awaited.begin(), awaited.end(), awaited_before_.begin(),
                          awaited_before_.end(), std::back_inserter(peers));
    awaited_before_ = std::move(awaited);
    return peers;
  }

 private:
  std::map<Peer, Failure> lost_;
  std::optional<Peer> probed_;
  std::set<Peer> awaited_before_;
};

}  // namespace pinion::transport
