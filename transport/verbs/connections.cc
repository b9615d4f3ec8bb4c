#include "transport/verbs/connections.h"

#include <sched.h>

#include <algorithm>
#include <cstring>

#include "base/log.h"

namespace pinion::transport::verbs {
namespace {

constexpr uint8_t kRnrTimer = 12;     // 0.64 ms.
constexpr uint8_t kRnrForever = 7;    // A busy receiver is no fault.
constexpr uint8_t kAckTimeout = 18;   // 4.096 µs << 18: about a second.
constexpr uint8_t kRetries = 7;       // The most that the field holds.
constexpr uint32_t kInlineSize = 96;  // The headers and a small payload.

[[noreturn]] void fail(const char* step, Peer peer) {
  fatal("verbs: cannot %s a connection to rank %d: %s", step, peer, std::strerror(errno));
}

}  // namespace

bool Retry::due() {
  constexpr Clock::duration kLongestPause = std::chrono::milliseconds(200);
  const Clock::time_point now = Clock::now();
  if (now < next_) return false;
  next_ = now + pause_;
  pause_ = std::min(2 * pause_, kLongestPause);
  return true;
}

Connections::Connections(const Device& device, Datagrams& datagrams, ibv_cq& completions,
                         ibv_srq& receives)
    : device_(device), datagrams_(datagrams), completions_(completions), receives_(receives) {}

Connection* Connections::find(Peer peer) const {
  return static_cast<size_t>(peer) < by_peer_.size() ? by_peer_[peer].get() : nullptr;
}

Connection& Connections::to(Peer peer) {
  if (Connection* known = find(peer)) return *known;
  by_peer_.resize(datagrams_.peers());
  Connection& connection = *(by_peer_[peer] = std::make_unique<Connection>());
  connection.peer = peer;
  create_queue_pair(connection);
  connecting_.push_back(&connection);
  if (connection.handshake.due()) send_handshake(connection);
  return connection;
}

void Connections::create_queue_pair(Connection& connection) {
  for (const uint32_t inline_size : {kInlineSize, 0U}) {  // Only a failure tells a device's limit.
    ibv_qp_init_attr shape{};
    shape.qp_type = IBV_QPT_RC;
    shape.send_cq = shape.recv_cq = &completions_;
    shape.srq = &receives_;
    shape.cap = {Connection::kSendDepth, 0, 1, 0, inline_size};
    shape.sq_sig_all = 1;
    connection.qp = device_.create_qp(shape);
    connection.inline_size = shape.cap.max_inline_data;
    if (connection.qp) break;
  }
  ibv_qp_attr settings{};
  settings.port_num = device_.port();
  settings.qp_access_flags = IBV_ACCESS_REMOTE_READ;
  if (!connection.qp || !device_.move_to(IBV_QPS_INIT, *connection.qp, settings,
                                         IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)) {
    fail("create", connection.peer);
  }
}

void Connections::make_ready(Connection& connection, uint32_t peer_qp) {
  const Address& own = device_.address();
  const Address& peer = datagrams_.address_of(connection.peer);
  ibv_qp_attr settings{};
  settings.ah_attr = device_.path_to(peer);
  settings.path_mtu = static_cast<ibv_mtu>(std::min(own.mtu, peer.mtu));
  settings.dest_qp_num = peer_qp;
  settings.max_dest_rd_atomic = settings.max_rd_atomic = std::min(own.read_depth, peer.read_depth);
  settings.min_rnr_timer = kRnrTimer;
  settings.rnr_retry = kRnrForever;
  settings.timeout = kAckTimeout;
  settings.retry_cnt = kRetries;
  connection.ready = device_.move_to(IBV_QPS_RTR, *connection.qp, settings,
                                     IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                         IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER) &&
                     device_.move_to(IBV_QPS_RTS, *connection.qp, settings,
                                     IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                         IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
  if (!connection.ready) fail("open", connection.peer);
}

void Connections::send_handshake(const Connection& connection) {
  datagrams_.send(connection.peer, {.kind = Datagram::kHandshake,
                                    .ready = connection.ready,
                                    .wants_answer = !connection.established,
                                    .qp = connection.qp->qp_num});
}

void Connections::on_handshake(const Datagram& datagram) {
  Connection& connection = to(datagram.from);
  if (!connection.ready) make_ready(connection, datagram.qp);
  if (datagram.ready != 0) connection.established = true;
  if (datagram.wants_answer != 0) send_handshake(connection);
}

bool Connections::poll() {
  bool heard = false;
  while (const auto datagram = datagrams_.receive()) {
    heard = true;
    switch (datagram->kind) {
      case Datagram::kPing: datagrams_.send(datagram->from, {.kind = Datagram::kPong}); break;
      case Datagram::kPong: pong_heard_ = true; break;
      case Datagram::kHandshake: on_handshake(*datagram); break;
    }
  }
  std::erase_if(connecting_, [this](Connection* connection) {
    if (!connection->established && connection->handshake.due()) send_handshake(*connection);
    return connection->established;
  });
  return heard;
}

bool Connections::probe(Peer peer, Clock::duration patience) {
  const Clock::time_point deadline = Clock::now() + patience;
  pong_heard_ = false;
  for (Retry ping; !pong_heard_ && Clock::now() < deadline; sched_yield()) {
    if (ping.due()) datagrams_.send(peer, {.kind = Datagram::kPing});
    poll();
  }
  return pong_heard_;
}

}  // namespace pinion::transport::verbs
