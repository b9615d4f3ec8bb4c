// Messages that have come into host memory, on their way into a device buffer. Each takes one copy.
// Needs the engine's lock.
#pragma once

#include <list>

#include "transport/engine/device/device_access.h"

namespace pinion::transport {

class Deliveries {
 public:
  struct Free {
    void operator()(std::byte* start) const { std::free(start); }
  };
  using Block = std::unique_ptr<std::byte, Free>;

  explicit Deliveries(DeviceAccess& devices) : devices_(devices) {}

  // Keeps some bytes that fit the receive's buffer. Once all are there, `start` comes next.
  void gather(Transfer& receive, size_t position, Bytes bytes);
  void start(Transfer& receive);
  // In place of `start`.
  void drop(Transfer& receive);

  // For a message that is whole in a block from malloc.
  void start(Transfer& receive, Block whole);

  // True if anything happened.
  bool progress();
  bool has(const Transfer& receive) const {
    return std::ranges::count(started_, &receive, &Delivery::receive) > 0;
  }
  bool empty() const { return started_.empty(); }

 private:
  struct Delivery {
    std::byte* bytes() const { return block ? block.get() : chunk.data(); }

    Transfer* receive;
    DeviceAccess::Chunk chunk{};
    Block block{};  // In place of the chunk.
    std::optional<cuda::Ticket> copy{};
  };

  std::list<Delivery>::iterator find(const Transfer& receive) {
    return std::ranges::find(gathering_, &receive, &Delivery::receive);
  }

  DeviceAccess& devices_;
  std::list<Delivery> gathering_;  // At most one for each peer.
  std::list<Delivery> started_;
};

}  // namespace pinion::transport
