#include "transport/verbs/connections.h"

#include <sched.h>

#include <algorithm>
#include <cstring>

namespace pinion::transport::verbs {
namespace {

constexpr uint8_t kRnrTimer = 12;    // 0.64 ms.
constexpr uint8_t kRnrForever = 7;   // A busy receiver is no fault.
constexpr uint8_t kAckTimeout = 18;  // 4.096 µs << 18: about a second.
constexpr uint8_t kRetries = 6;      // Soft-RoCE takes 7 to mean for ever.

}  // namespace

bool Retry::due() {
  constexpr Clock::duration kLongestPause = std::chrono::milliseconds(200);
  const Clock::time_point now = Clock::now();
  if (now < next_) return false;
  next_ = now + pause_;
  waited_ += pause_;
  pause_ = std::min(2 * pause_, kLongestPause);
  return true;
}

Connection* Connections::with_queue_pair(uint32_t number) {
  const auto found = std::find_if(all_.begin(), all_.end(), [&](const Connection& connection) {
    return connection.qp && connection.qp->qp_num == number;
  });
  return found == all_.end() ? nullptr : &*found;
}

Connection& Connections::connect(Peer peer) {
  by_peer_.resize(parts_.datagrams.peers());
  Connection& connection = all_.emplace_back(Connection{peer, broken_});
  by_peer_[peer] = &connection;
  connecting_.push_back(&connection);
  repeat_handshake(connection);
  return connection;
}

// A lack of locked memory may pass, as transfers end. Any other failure is final.
bool Connections::provide_queue_pair(Connection& connection) {
  if (connection.qp || connection.failure) return !connection.failure;
  ibv_qp_attr settings{};
  settings.qp_access_flags = IBV_ACCESS_REMOTE_READ;
  if (create_queue_pair(connection) &&
      parts_.adapter.initialize(*connection.qp, settings, IBV_QP_ACCESS_FLAGS)) {
    return true;
  }
  if (connection.qp || errno != ENOMEM || connection.handshake.waited() > patience_) {
    connection.fail(Failure::from_errno("cannot make a queue pair (see ulimit -l)"));
  }
  return false;
}

// Verbs has no query for the largest inline size, so this tries smaller ones until ibv_create_qp
// succeeds.
bool Connections::create_queue_pair(Connection& connection) {
  connection.depth =
      std::min<uint32_t>(Connection::kMostDepth, parts_.adapter.port().limits.max_qp_wr);
  for (uint32_t inline_size = inline_size_;;) {
    ibv_qp_init_attr shape{};
    shape.qp_type = IBV_QPT_RC;
    shape.send_cq = shape.recv_cq = &parts_.completions;
    shape.srq = &parts_.receives;
    shape.cap = {connection.depth, 0, 1, 0, inline_size};
    connection.qp = parts_.adapter.create_qp(shape);
    if (connection.qp) {
      inline_size_ = inline_size;
      connection.inline_size = std::min(shape.cap.max_inline_data, Connection::kMostInline);
      return true;
    }
    if (errno == ENOMEM && parts_.cache.evict_one()) continue;
    if (inline_size == 0 || errno == ENOMEM) return false;
    inline_size = inline_size > kCacheLine ? inline_size - kCacheLine : 0;
  }
}

void Connections::make_ready(Connection& connection, uint32_t peer_qp) {
  const Address& own = parts_.adapter.address();
  const Address& peer = parts_.datagrams.address_of(connection.peer);
  ibv_qp_attr settings{};
  settings.ah_attr = parts_.adapter.path_to(peer);
  settings.path_mtu = static_cast<ibv_mtu>(std::min(own.mtu, peer.mtu));
  settings.rq_psn = settings.sq_psn = parts_.datagrams.first_packet_number();
  settings.dest_qp_num = peer_qp;
  settings.max_dest_rd_atomic = settings.max_rd_atomic = std::min(own.read_depth, peer.read_depth);
  settings.min_rnr_timer = kRnrTimer;
  settings.rnr_retry = kRnrForever;
  settings.timeout = kAckTimeout;
  settings.retry_cnt = kRetries;
  connection.ready =
      parts_.adapter.move_to(IBV_QPS_RTR, *connection.qp, settings,
                             IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                 IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER) &&
      parts_.adapter.move_to(IBV_QPS_RTS, *connection.qp, settings,
                             IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                                 IBV_QP_MAX_QP_RD_ATOMIC);
  // On RoCE the move to IBV_QPS_RTR resolves the peer's address, which may time out. The next
  // handshake then tries again.
  if (!connection.ready && errno != ETIMEDOUT) {
    connection.fail(Failure::from_errno("cannot open a connection"));
  }
}

void Connections::send_handshake(const Connection& connection) {
  parts_.datagrams.send(connection.peer, {.kind = Datagram::kHandshake,
                                          .ready = connection.ready,
                                          .wants_answer = !connection.established,
                                          .qp = connection.qp->qp_num});
}

void Connections::repeat_handshake(Connection& connection) {
  if (!connection.handshake.due() || !provide_queue_pair(connection)) return;
  if (connection.handshake.waited() <= patience_) return send_handshake(connection);
  connection.fail({"no answer to a handshake on " + parts_.adapter.port().describe() + " within " +
                   std::to_string(patience_.count()) + " s (PINION_CONNECT_TIMEOUT)"});
}

void Connections::on_handshake(const Datagram& datagram) {
  Connection& connection = to(datagram.from);
  if (!provide_queue_pair(connection)) return;
  if (!connection.ready) make_ready(connection, datagram.qp);
  if (connection.failure || !connection.ready) return;
  if (datagram.ready != 0) connection.established = true;
  if (datagram.wants_answer != 0) send_handshake(connection);
}

bool Connections::poll() {
  bool heard = false;
  while (const auto datagram = parts_.datagrams.receive()) {
    heard = true;
    switch (datagram->kind) {
      case Datagram::kPing: parts_.datagrams.send(datagram->from, {.kind = Datagram::kPong}); break;
      case Datagram::kPong: pong_heard_ = true; break;
      case Datagram::kHandshake: on_handshake(*datagram); break;
    }
  }
  std::erase_if(connecting_, [this](Connection* connection) {
    const bool settled = connection->established || connection->failure;
    if (!settled) repeat_handshake(*connection);
    return settled;
  });
  return heard;
}

bool Connections::probe(Peer peer, Clock::duration patience) {
  const Clock::time_point deadline = Clock::now() + patience;
  pong_heard_ = false;
  for (Retry ping; !pong_heard_ && Clock::now() < deadline; sched_yield()) {
    if (ping.due()) parts_.datagrams.send(peer, {.kind = Datagram::kPing});
    poll();
  }
  return pong_heard_;
}

}  // namespace pinion::transport::verbs
