// The receiving half of the eager protocol: the bytes come with the envelope, in one kEager packet
// and as many kMore as they need. A peer sends one such message at a time. Needs the engine's lock.
#pragma once

#include <set>
#include <vector>

#include "transport/engine/device_access.h"
#include "transport/engine/matcher.h"

namespace pinion::transport {

class Eager {
 public:
  Eager(Matcher& matcher, DeviceAccess& devices, size_t peers)
      : matcher_(matcher), devices_(devices), arriving_(peers) {}

  // Both return true if they finished a receive.
  bool on_first(Peer from, const Header& header, Bytes payload) {
    const Envelope envelope = envelope_of(header);
    Transfer* receive = matcher_.take_receive(envelope);
    if (receive) receive->match(envelope, from, header.size);
    if (!receive || payload.size() != header.size) {
      return begin_arrival(from, header, payload, receive);
    }
    complete(*receive, payload);
    return true;
  }
  bool on_more(Peer from, Bytes payload);

  // Gives a receive a message that is whole in one packet.
  void complete(Transfer& receive, Bytes payload) {
    store(receive, 0, payload);
    receive.finish();
  }

  // Gives a receive a message that came before it, and may still be arriving. True if it is whole.
  bool deliver(UnexpectedMessage& message, Transfer& receive);

  // Fails the receive of a message that will never be whole.
  void abandon(Peer from, const Failure& cause) {
    if (arriving_[from].receive) std::exchange(arriving_[from], {}).receive->fail(cause);
  }

  // Adds the peers that a receive is waiting for.
  void list_awaited(std::set<Peer>& peers) const {
    for (size_t peer = 0; peer < arriving_.size(); ++peer) {
      if (arriving_[peer].receive) peers.insert(peer);
    }
  }

 private:
  struct Arriving {
    Transfer* receive = nullptr;
    UnexpectedMessage* message = nullptr;  // Where there is no receive yet.
    size_t position = 0;
    size_t size = 0;
  };

  // For a message that has no receive, or more packets.
  bool begin_arrival(Peer from, const Header& header, Bytes payload, Transfer* receive);

  // Drops what lies beyond the receive's buffer.
  void store(Transfer& receive, size_t position, Bytes bytes) {
    if (position >= receive.buffer.size) return;
    const size_t size = std::min(bytes.size(), receive.buffer.size - position);
    if (receive.memory.device) [[unlikely]]
      return receive.note(devices_.unpack(receive, {position, size}, bytes.data()));
    receive.store(position, bytes.first(size));
  }

  Matcher& matcher_;
  DeviceAccess& devices_;
  std::vector<Arriving> arriving_;  // By peer.
};

}  // namespace pinion::transport
