// The receiving half of the eager protocol: the bytes come with the envelope, in one kEager packet
// and as many kMore as they need. A peer sends one such message at a time. The envelope of a
// message from a device comes ahead of its bytes (device/late_sends.h). Needs the engine's lock.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "transport/engine/device/deliveries.h"
#include "transport/engine/matcher.h"

namespace pinion::transport {

class Eager {
 public:
  Eager(Matcher& matcher, Deliveries& deliveries, size_t peers)
      : matcher_(matcher), deliveries_(deliveries), arriving_(peers) {}

  // Both return true if a receive has got all of its bytes.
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

  void on_envelope(Peer from, const Header& header, uint64_t id);
  void on_late(Peer from, const Header& header, Bytes payload);

  // Gives a receive a message that is whole in one packet.
  void complete(Transfer& receive, Bytes payload) {
    store(receive, 0, payload);
    conclude(receive);
  }

  // Gives a receive a message that came before it, and may still be arriving. True if that
  // has finished it.
  bool deliver(UnexpectedMessage& message, Transfer& receive);

  // Fails the receives of the messages that will never be whole.
  void abandon(Peer from, const Failure& cause);

  // Adds the peers that a receive is waiting for.
  void list_awaited(std::set<Peer>& peers) const {
    for (size_t peer = 0; peer < arriving_.size(); ++peer) {
      if (arriving_[peer].receive) peers.insert(peer);
    }
    for (const auto& [name, late] : late_) {
      if (late.receive) peers.insert(name.first);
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
  Arriving expect(Peer from, const Header& header, Transfer* receive);

  void conclude(Transfer& receive) {
    if (receive.memory.device) [[unlikely]]
      return deliveries_.start(receive);
    receive.finish();
  }

  // Drops what lies beyond the receive's buffer.
  void store(Transfer& receive, size_t position, Bytes bytes) {
    if (position >= receive.buffer.size) return;
    const size_t size = std::min(bytes.size(), receive.buffer.size - position);
    if (receive.memory.device) [[unlikely]]
      return deliveries_.gather(receive, position, bytes.first(size));
    receive.store(position, bytes.first(size));
  }

  Matcher& matcher_;
  Deliveries& deliveries_;
  std::vector<Arriving> arriving_;                      // By peer.
  std::map<std::pair<Peer, uint64_t>, Arriving> late_;  // By peer and id.
};

}  // namespace pinion::transport
