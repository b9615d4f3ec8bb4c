// The one datagram endpoint of a rank, for probes and handshakes. Any datagram may be lost: whoever
// wants an answer repeats the question.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "transport/lane.h"
#include "transport/verbs/adapter.h"

namespace pinion::transport::verbs {

struct Datagram {
  enum Kind : uint8_t { kPing, kPong, kHandshake };

  Kind kind = kPing;
  uint8_t ready = 0;         // The sender's queue pair can receive.
  uint8_t wants_answer = 0;  // The sender has not heard the same of the addressee's.
  uint32_t qp = 0;
  Peer from = 0;
  Peer to = 0;
  uint64_t secret = 0;  // The job's: a datagram with any other is dropped.
};

class Datagrams {
 public:
  static Result<std::unique_ptr<Datagrams>> open(const Adapter& adapter, ibv_comp_channel& channel,
                                                 Peer self, uint64_t secret);

  ibv_cq& completions() const { return *completions_; }
  Address own_address() const;
  void learn(std::vector<Address> addresses) { addresses_ = std::move(addresses); }
  const Address& address_of(Peer peer) const { return addresses_[peer]; }
  // Where the job's packet numbers start, so that those of an earlier job are not accepted.
  uint32_t first_packet_number() const { return hash_bits(scramble(secret_), 24); }
  size_t peers() const { return addresses_.size(); }

  void send(Peer to, Datagram datagram);

  // The next datagram from a rank of this job.
  std::optional<Datagram> receive();

 private:
  Datagrams(const Adapter& adapter, ibv_comp_channel& channel, Peer self, uint64_t secret,
            Slots slots);
  bool create_queue_pair();
  bool post_receive(size_t slot);

  const Adapter& adapter_;
  const Peer self_;
  const uint64_t secret_;
  const uint32_t depth_;
  std::vector<Address> addresses_;
  Slots slots_;
  std::vector<size_t> free_send_slots_;
  std::map<Peer, Owned<ibv_ah>> paths_;
  Owned<ibv_cq> completions_;
  Owned<ibv_qp> qp_{nullptr, nullptr};
};

}  // namespace pinion::transport::verbs
