// Small standard-mode sends from device memory. Each takes one copy into pinned memory, and needs
// no receive to complete.
//
// The envelope goes at once, as kEnvelope, so that later messages keep their order without waiting
// for the GPU. The bytes follow as kLate when the copy is done. Needs the engine's lock.
#pragma once

#include <list>

#include "transport/engine/device/device_access.h"
#include "transport/engine/outbox.h"

namespace pinion::transport {

class LateSends {
 public:
  // Up to this size, a handshake would take longer than the way through host memory.
  static constexpr size_t kLargest = 16 * kKiB;

  LateSends(Outbox& outbox, DeviceAccess& devices) : outbox_(outbox), devices_(devices) {}

  // False while there is no room.
  bool try_start(Transfer& send);

  // True if anything happened.
  bool progress();
  bool empty() const { return items_.empty(); }

  void abandon(Peer peer, const Failure& cause);

 private:
  struct Item {
    Item(Transfer* of, uint64_t number, DeviceAccess::Chunk room,
         std::optional<cuda::Ticket> started)
        : send(of), id(number), chunk(room), copy(started) {}

    Transfer* send;  // Null once the bytes are in the chunk.
    uint64_t id;
    DeviceAccess::Chunk chunk;
    std::optional<cuda::Ticket> copy;
    bool abandoned = false;
    Transfer packets{};
  };

  void send_bytes(Item& item);

  Outbox& outbox_;
  DeviceAccess& devices_;
  std::list<Item> items_;
  uint64_t last_id_ = 0;
};

}  // namespace pinion::transport
