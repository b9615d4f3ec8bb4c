// Reliable connections, made on first use by a handshake over datagrams.
//
// The handshake is symmetric, so two ranks may start it at once. Each datagram names the sender's
// queue pair and says whether that is ready; a rank may send once it has heard that the other's is.
// A rank that cannot make a queue pair says so, and both ends then use a DatagramStream.
#pragma once

#include <deque>
#include <vector>

#include "base/pointer_map.h"
#include "transport/verbs/datagram_stream.h"
#include "transport/verbs/receive_queue.h"

namespace pinion::transport::verbs {

struct Connection {
  static constexpr uint32_t kMostInline = 188;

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
  std::unique_ptr<DatagramStream> stream{};  // In place of `qp`.
  uint32_t depth = 0;
  uint32_t inline_size = 0;
  bool ready = false;        // This end's queue pair can receive.
  bool established = false;  // Both ends' can.
  bool heard = false;        // A packet has come since the last check.
  bool sent_to = false;      // It has taken a packet of the engine's.
  bool owed = false;         // The peer is due a record of flow control.
  uint8_t owed_flags = 0;    // Of that Record.
  Retry handshake{};
  std::optional<Failure> failure{};
  Credits credits{};
  Window window{};
  uint32_t first_credits = 0;  // The peer's, which every handshake names.

  // Work requests are numbered, and these wrap round together.
  uint32_t posted = 0;
  uint32_t signalled = 0;  // The last that asked for a completion.
  uint32_t completed = 0;
  uint32_t keepalives = 0;  // Requests that checked on the peer, since the last completion.
  uint32_t slots_held = 0;
  std::vector<uint16_t> holdings{};  // By request, modulo its size: a power of two.
};

class Connections {
 public:
  struct Parts {
    const Adapter& adapter;
    Datagrams& datagrams;
    ibv_cq& completions;
    ReceiveQueue* receives;  // Null on a rail that only reads.
    // Regions are evicted from it if there is no locked memory left for a queue pair.
    cache::RegistrationCache& cache;
  };

  // Takes a packet that a DatagramStream has brought.
  class StreamSink {
   public:
    virtual ~StreamSink() = default;
    virtual void on_streamed(Connection& connection, Bytes packet) = 0;
  };

  // A peer is lost after leaving a datagram unanswered for `patience`.
  Connections(const Parts& parts, size_t deep_connections, std::chrono::seconds patience)
      : parts_(parts), deep_connections_(deep_connections), patience_(patience) {}

  // Starts the handshake if this is the first use.
  Connection& to(Peer peer) {
    Connection* known = find(peer);
    return known ? *known : connect(peer);
  }
  Connection* find(Peer peer) const {
    return static_cast<size_t>(peer) < by_peer_.size() ? by_peer_[peer] : nullptr;
  }
  Connection* with_queue_pair(uint32_t number) const { return by_queue_pair_.find(number); }
  bool has_timeouts() const { return !connecting_.empty() || !streaming_.empty(); }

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

  // For a connection that has a stream with room.
  void send_by_stream(Connection& connection, Bytes packet);

  // Answers datagrams and repeats them. True if one came. Without a `sink`, streams bring nothing.
  bool poll(StreamSink* sink);

 private:
  Connection& connect(Peer peer);
  void provide_queue_pair(Connection& connection);
  bool create_queue_pair(Connection& connection);
  void switch_to_stream(Connection& connection);
  void make_ready(Connection& connection, uint32_t peer_qp);
  void send_handshake(const Connection& connection);
  void repeat_handshake(Connection& connection, Clock::time_point now);
  void on_handshake(const Datagram& datagram);
  void on_stream_datagram(const Datagram& datagram, StreamSink* sink);
  void repeat_what_is_due();
  void fail_for_silence(Connection& connection, const char* what);

  const Parts parts_;
  const size_t deep_connections_;
  const std::chrono::seconds patience_;
  size_t inline_choice_ = 0;
  std::deque<Connection> all_;
  std::vector<Connection*> by_peer_;
  PointerMap<Connection> by_queue_pair_;
  std::vector<Connection*> broken_;
  std::vector<Connection*> connecting_;
  Clock::time_point next_handshakes_;
  std::set<Connection*> streaming_;  // Those whose stream is not idle.
};

}  // namespace pinion::transport::verbs
