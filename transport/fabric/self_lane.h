// The lane from a rank to itself.
#pragma once

#include <cstring>
#include <deque>
#include <vector>

#include "transport/lane.h"

namespace pinion::transport {

class SelfLane final : public Lane {
 public:
  explicit SelfLane(Peer self)
      : Lane({Reach::kSelf, kMostEagerBytes, kMostEagerBytes, counters.bytes_sent_self}),
        self_(self) {}

  bool send(Peer, const Header& header, const Buffer& payload, size_t position,
            size_t size) override {
    if (packets_.size() >= kMostPackets) return false;
    packets_.push_back({header, std::vector<std::byte>(size)});
    payload.pack(position, size, packets_.back().payload.data());
    return true;
  }

  bool poll(Sink& sink) override {
    if (packets_.empty()) return false;
    for (size_t left = packets_.size(); left > 0; --left) {
      const Packet& packet = packets_.front();
      sink.on_packet(self_, packet.header, packet.payload);
      packets_.pop_front();
    }
    return true;
  }

  Exposure expose(Range memory, cache::Access) override { return {{memory.begin}}; }

  Read read(Peer, RemoteMemory source, const Exposure& target, size_t offset, size_t size,
            uint64_t) override {
    std::memmove(pointer_to(target.memory.address + offset), pointer_to(source.address + offset),
                 size);
    return Read::kDone;
  }

 private:
  static constexpr size_t kMostPackets = 64;

  struct Packet {
    Header header;
    std::vector<std::byte> payload;
  };

  const Peer self_;
  std::deque<Packet> packets_;
};

}  // namespace pinion::transport
