// Reliable connections, made on first use by a handshake over datagrams.
//
// The handshake is symmetric, so two ranks may start it at once. Each datagram names the sender's
// queue pair and says whether that is ready; a rank may send once it has heard that the other's is.
#pragma once

#include <array>
#include <deque>
#include <vector>

#include "transport/verbs/credits.h"
#include "transport/verbs/datagrams.h"

namespace pinion::transport::verbs {

// Says when to repeat a datagram that has had no answer. The pauses double, up to a limit.
class Retry {
 public:
  bool due();
  // The sum of the pauses so far. Time in which this rank did not poll does not count.
  Clock::duration waited() const { return waited_; }

 private:
  Clock::time_point next_;
  Clock::duration waited_{};
  Clock::duration pause_ = std::chrono::milliseconds(1);
};

struct Connection {
  static constexpr uint32_t kMostDepth = 64;
  static constexpr uint32_t kMostInline = 188;
  // What mlx5 pins for a send queue of that depth and inline size, by its provider's source.
  static constexpr size_t kPinnedBytes = 32 * kKiB;

  uint32_t outstanding() const { return posted - completed; }

  // Marks the connection as failed. The lane hears of that from Connections::take_broken.
  void fail(Failure cause) {
    if (failure) return;
    failure = std::move(cause);
    established = false;
    broken.push_back(this);
  }

  const Peer peer;
  std::vector<Connection*>& broken;
  Owned<ibv_qp> qp{nullptr, nullptr};
  uint32_t depth = 0;
  uint32_t inline_size = 0;
  bool ready = false;        // This end can receive.
  bool established = false;  // Both ends can receive.
  bool heard = false;        // A packet has come since the last check.
  bool sent_to = false;      // It has taken a packet of the engine's.
  bool owed = false;         // The peer is due a packet that returns credits.
  Retry handshake{};
  std::optional<Failure> failure{};
  Credits credits{};

  // Work requests are numbered, and these wrap round together.
  uint32_t posted = 0;
  uint32_t signalled = 0;  // The last that asked for a completion.
  uint32_t completed = 0;
  uint32_t keepalives = 0;  // Packets that checked on the peer, since the last completion.
  uint32_t slots_held = 0;
  std::array<uint16_t, kMostDepth> holdings{};
};

class Connections {
 public:
  struct Parts {
    const Adapter& adapter;
    Datagrams& datagrams;
    ibv_cq& completions;
    ibv_srq& receives;
    // Regions are evicted from it if there is no locked memory left for a queue pair.
    cache::RegistrationCache& cache;
  };

  // A handshake fails after `patience`.
  Connections(const Parts& parts, std::chrono::seconds patience)
      : parts_(parts), patience_(patience) {}

  // Starts the handshake if this is the first use.
  Connection& to(Peer peer) {
    Connection* known = find(peer);
    return known ? *known : connect(peer);
  }
  Connection* find(Peer peer) const {
    return static_cast<size_t>(peer) < by_peer_.size() ? by_peer_[peer] : nullptr;
  }
  Connection* with_queue_pair(uint32_t number);

  bool any_connecting() const { return !connecting_.empty(); }
  size_t count() const { return all_.size(); }
  template <class Visit>
  void for_each(Visit visit) {
    for (Connection& connection : all_) visit(connection);
  }

  // Returns each failed connection once. Null if there are no more.
  Connection* take_broken() {
    if (broken_.empty()) return nullptr;
    Connection* connection = broken_.back();
    broken_.pop_back();
    return connection;
  }

  // Answers datagrams and repeats handshakes. True if a datagram came.
  bool poll();

  // Whether `peer` answers a datagram within `patience`.
  bool probe(Peer peer, Clock::duration patience);

 private:
  Connection& connect(Peer peer);
  bool provide_queue_pair(Connection& connection);
  bool create_queue_pair(Connection& connection);
  void make_ready(Connection& connection, uint32_t peer_qp);
  void send_handshake(const Connection& connection);
  void repeat_handshake(Connection& connection);
  void on_handshake(const Datagram& datagram);

  const Parts parts_;
  const std::chrono::seconds patience_;
  uint32_t inline_size_ = Connection::kMostInline;
  std::deque<Connection> all_;
  std::vector<Connection*> by_peer_;
  std::vector<Connection*> broken_;
  std::vector<Connection*> connecting_;
  bool pong_heard_ = false;
};

}  // namespace pinion::transport::verbs
