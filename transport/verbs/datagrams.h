// The datagram endpoint of a rail: for probes, handshakes, and peers without a queue pair. Any
// datagram may be lost: whoever wants an answer repeats the question.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "transport/lane.h"
#include "transport/verbs/adapter.h"

namespace pinion::transport::verbs {

struct Datagram {
  enum Kind : uint8_t { kPing, kPong, kHandshake, kSegment, kAcknowledgement };

  Kind kind = kPing;
  uint8_t ready = 0;         // The sender's queue pair can receive.
  uint8_t wants_answer = 0;  // The sender has not heard the same of the addressee's.
  uint8_t ends_packet = 0;   // Of a segment.
  uint32_t number = 0;       // A queue pair's, or 0 if there will be none; or a segment's.
  Peer from = 0;
  Peer to = 0;
  uint64_t secret = 0;   // The job's: a datagram with any other is dropped.
  uint32_t credits = 0;  // The addressee's first.
  uint32_t payload_size = 0;
};

class Datagrams {
 public:
  static Result<std::unique_ptr<Datagrams>> open(const Adapter& adapter, ibv_comp_channel* channel,
                                                 Peer self, uint64_t secret);

  ibv_cq& completions() const { return *completions_; }
  Address own_address() const;
  void learn(std::vector<Address> addresses) { addresses_ = std::move(addresses); }
  const Address& address_of(Peer peer) const { return addresses_[peer]; }
  // Where the job's packet numbers start, so that those of an earlier job are not accepted.
  uint32_t first_packet_number() const { return hash_bits(scramble(secret_), 24); }
  size_t peers() const { return addresses_.size(); }

  size_t most_payload_for(Peer peer) const;

  bool has_room() const { return !free_send_slots_.empty(); }
  void send(Peer to, Datagram datagram, Bytes payload = {});
  // The next datagram from a rank of this job, other than a ping or its answer.
  std::optional<Datagram> receive();
  // Of the last one.
  Bytes payload() const { return payload_; }

  void ping(Peer peer) { send(peer, {.kind = Datagram::kPing}); }
  bool has_answered(Peer peer) const { return answered_.contains(peer); }

 private:
  Datagrams(const Adapter& adapter, ibv_comp_channel* channel, Peer self, uint64_t secret,
            Slots slots);
  bool create_queue_pair();
  bool post_receive(size_t slot);

  const Adapter& adapter_;
  const Peer self_;
  const uint64_t secret_;
  const uint32_t depth_;
  std::vector<Address> addresses_;
  std::set<Peer> answered_;
  std::vector<std::byte> payload_;
  Slots slots_;
  std::vector<size_t> free_send_slots_;
  std::map<Peer, Owned<ibv_ah>> paths_;
  Owned<ibv_cq> completions_;
  Owned<ibv_qp> qp_{nullptr, nullptr};
};

}  // namespace pinion::transport::verbs
