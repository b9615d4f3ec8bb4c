// Reliable connections, made on first use by a handshake over datagrams.
//
// The handshake is symmetric, so two ranks may start it at once. Each datagram names the sender's
// queue pair and says whether that is ready; a rank may send once it has heard that the other's is.
#pragma once

#include <memory>
#include <vector>

#include "transport/verbs/datagrams.h"

namespace pinion::transport::verbs {

// A repeating question: when to ask again.
class Retry {
 public:
  bool due();

 private:
  Clock::time_point next_;
  Clock::duration pause_ = std::chrono::milliseconds(1);
};

struct Connection {
  static constexpr uint32_t kSendDepth = 64;
  // The packets that may be on their way or unread. The peer's shared receive queue serves several
  // connections at this rate; beyond that, the device's receiver-not-ready retries take over.
  static constexpr uint32_t kCredits = 32;

  bool can_post() const { return established && posted < kSendDepth; }

  Peer peer = 0;
  Owned<ibv_qp> qp{nullptr, nullptr};
  uint32_t inline_size = 0;
  bool ready = false;        // This end can receive.
  bool established = false;  // And the other one can.
  Retry handshake;

  uint32_t posted = 0;  // Work requests without a completion yet.
  uint32_t credits = kCredits;
  uint32_t credits_owed = 0;
};

class Connections {
 public:
  Connections(const Device& device, Datagrams& datagrams, ibv_cq& completions, ibv_srq& receives);

  // Starts the handshake if this is the first use.
  Connection& to(Peer peer);
  Connection* find(Peer peer) const;

  // Answers datagrams and repeats handshakes. True if a datagram came.
  bool poll();

  // Whether `peer` answers a datagram within `patience`.
  bool probe(Peer peer, Clock::duration patience);

 private:
  void create_queue_pair(Connection& connection);
  void make_ready(Connection& connection, uint32_t peer_qp);
  void send_handshake(const Connection& connection);
  void on_handshake(const Datagram& datagram);

  const Device& device_;
  Datagrams& datagrams_;
  ibv_cq& completions_;
  ibv_srq& receives_;
  std::vector<std::unique_ptr<Connection>> by_peer_;
  std::vector<Connection*> connecting_;
  bool pong_heard_ = false;
};

}  // namespace pinion::transport::verbs
