// The transfers that take more than one step. Each has an id that a peer can name, and finishes
// when all of its bytes are settled, by whichever means they went. Needs the engine's lock.
#pragma once

#include <vector>

#include "base/pointer_map.h"
#include "transport/engine/transfer.h"

namespace pinion::transport {

class OpenTransfers {
 public:
  explicit OpenTransfers(const Routes& routes) : routes_(routes) {}

  void open(Transfer& transfer, size_t bytes) {
    transfer.id = next_id_++;
    transfer.unsettled = bytes;
    transfer.pipelined = false;
    if (!transfer.borrows_exposure) transfer.exposure = {};
    open_.insert(transfer.id, &transfer);
  }

  Transfer* find(uint64_t id) const { return open_.find(id); }

  // Counts `bytes` as done. True if that finished the transfer, which its owner may then destroy at
  // any moment.
  bool settle(Transfer& transfer, size_t bytes) {
    transfer.unsettled -= bytes;
    if (transfer.unsettled > 0) return false;
    const RemoteMemory memory = transfer.exposure.memory;
    if ((memory || memory.key != 0) && !transfer.borrows_exposure) {
      routes_[transfer.peer]->unexpose(transfer.exposure);
    }
    open_.erase(transfer.id);
    transfer.finish();
    return true;
  }

  void fail(Transfer& transfer, const Failure& cause) {
    transfer.note(cause);
    settle(transfer, transfer.unsettled);
  }

  void fail_all_with(Peer peer, const Failure& cause) {
    std::vector<Transfer*> doomed;
    for_each([&](Transfer* transfer) {
      if (transfer->peer == peer) doomed.push_back(transfer);
    });
    for (Transfer* transfer : doomed) fail(*transfer, cause);
  }

  template <class Visit>
  void for_each(Visit visit) const {
    open_.for_each(visit);
  }

  size_t size() const { return open_.size(); }
  bool empty() const { return open_.size() == 0; }

 private:
  const Routes& routes_;
  PointerMap<Transfer> open_;
  uint64_t next_id_ = 1;
};

}  // namespace pinion::transport
