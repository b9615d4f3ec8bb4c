// Packets in order and without loss over datagrams, for a peer that no queue pair was left for.
//
// A packet goes in numbered segments. The receiver takes only the next one and acknowledges it, and
// the sender repeats all that are not acknowledged. That is slow, but needs nothing of the adapter.
#pragma once

#include <deque>

#include "transport/verbs/datagrams.h"
#include "transport/verbs/retry.h"

namespace pinion::transport::verbs {

class DatagramStream {
 public:
  DatagramStream(Datagrams& datagrams, Peer peer) : datagrams_(datagrams), peer_(peer) {}

  bool has_room() const { return segments_.size() < 2 * kWindow; }
  void send(Bytes packet);
  // Sends what is due.
  void advance(Clock::time_point now);
  bool is_idle() const { return segments_.empty() && !owes_acknowledgement_; }
  // For how long the peer has left a segment unanswered.
  Clock::duration silence() const { return retry_.waited(); }

  // Returns the packet that the segment completes, if any. It lasts until the next call. Unless
  // `wanted`, the segment is left for the sender to repeat.
  Bytes on_segment(const Datagram& segment, Bytes payload, bool wanted);
  void on_acknowledgement(const Datagram& acknowledgement);

 private:
  static constexpr size_t kWindow = 16;

  struct Segment {
    std::vector<std::byte> bytes;
    bool ends_packet;
  };

  Datagrams& datagrams_;
  const Peer peer_;
  std::deque<Segment> segments_;  // Not yet acknowledged.
  uint32_t first_number_ = 0;     // Of those.
  size_t sent_ = 0;
  Retry retry_;

  uint32_t expected_ = 0;
  std::vector<std::byte> arriving_;
  bool is_whole_ = false;
  bool owes_acknowledgement_ = false;
};

}  // namespace pinion::transport::verbs
