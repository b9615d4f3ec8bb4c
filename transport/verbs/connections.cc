#include "transport/verbs/connections.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/log.h"
#include "transport/verbs/sizes.h"

namespace pinion::transport::verbs {
namespace {

constexpr uint8_t kRnrTimer = 12;    // 0.64 ms.
constexpr uint8_t kRnrForever = 7;   // A busy receiver is no fault.
constexpr uint8_t kAckTimeout = 18;  // 4.096 µs << 18: about a second.
constexpr uint8_t kRetries = 6;      // Soft-RoCE takes 7 to mean for ever.

}  // namespace

Connection& Connections::connect(Peer peer) {
  by_peer_.resize(parts_.datagrams.peers());
  Connection& connection = all_.emplace_back(Connection{peer, broken_});
  by_peer_[peer] = &connection;
  provide_queue_pair(connection);
  connecting_.push_back(&connection);
  repeat_handshake(connection, Clock::now());
  return connection;
}

void Connections::provide_queue_pair(Connection& connection) {
  ibv_qp_attr settings{};
  settings.qp_access_flags = IBV_ACCESS_REMOTE_READ;
  if (!create_queue_pair(connection) ||
      !parts_.adapter.initialize(*connection.qp, settings, IBV_QP_ACCESS_FLAGS)) {
    log(LogLevel::kDebug, "using datagrams for rank %d: %s", connection.peer,
        Failure::from_errno("cannot make a queue pair").reason.c_str());
    return switch_to_stream(connection);
  }
  by_queue_pair_.insert(connection.qp->qp_num, &connection);
  connection.holdings.resize(std::bit_ceil(connection.depth));
  if (parts_.receives) parts_.receives->open(connection.window);
  connection.first_credits = connection.window.size;
}

// Verbs has no query for the largest inline size, so this tries smaller ones. Some providers set no
// errno. ENOMEM may mean that there are no more queue pairs, so it costs the cache only one region.
bool Connections::create_queue_pair(Connection& connection) {
  constexpr std::array<uint32_t, 5> kInlineSizes = {Connection::kMostInline, 124, 96, 60, 0};
  const uint32_t depth =
      all_.size() <= deep_connections_ ? Sizes::kDeepQueue : Sizes::kShallowQueue;
  connection.depth = std::min<uint32_t>(depth, parts_.adapter.port().limits.max_qp_wr);
  bool may_evict = locked_memory_limit().has_value();
  for (size_t choice = inline_choice_; choice < kInlineSizes.size();) {
    ibv_qp_init_attr shape{};
    shape.qp_type = IBV_QPT_RC;
    shape.send_cq = shape.recv_cq = &parts_.completions;
    shape.srq = parts_.receives ? &parts_.receives->get() : nullptr;
    const uint32_t own_receives = shape.srq ? 0 : 1;
    shape.cap = {connection.depth, own_receives, 1, own_receives,
                 shape.srq ? kInlineSizes[choice] : 0};
    errno = 0;
    connection.qp = parts_.adapter.create_qp(shape);
    if (connection.qp) {
      inline_choice_ = choice;
      connection.inline_size = std::min(shape.cap.max_inline_data, Connection::kMostInline);
      return true;
    }
    if (errno == ENOMEM && std::exchange(may_evict, false) && parts_.cache.evict_one()) continue;
    ++choice;
  }
  return false;
}

void Connections::switch_to_stream(Connection& connection) {
  if (connection.stream) return;
  if (connection.qp) by_queue_pair_.erase(connection.qp->qp_num);
  connection.qp.reset();
  connection.stream = std::make_unique<DatagramStream>(parts_.datagrams, connection.peer);
  if (parts_.receives) counters.datagram_connections.add();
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
  parts_.datagrams.send(connection.peer,
                        {.kind = Datagram::kHandshake,
                         .ready = connection.ready,
                         .wants_answer = !connection.established && !connection.stream,
                         .number = connection.qp ? connection.qp->qp_num : 0,
                         .credits = connection.first_credits});
}

void Connections::fail_for_silence(Connection& connection, const char* what) {
  connection.fail({std::string("no answer to ") + what + " on " + parts_.adapter.port().describe() +
                   " within " + std::to_string(patience_.count()) + " s (PINION_CONNECT_TIMEOUT)"});
}

void Connections::repeat_handshake(Connection& connection, Clock::time_point now) {
  if (!connection.handshake.is_due(now) || !parts_.datagrams.has_room()) return;
  connection.handshake.note_try(now);
  if (connection.handshake.waited() > patience_) return fail_for_silence(connection, "a handshake");
  send_handshake(connection);
}

void Connections::on_handshake(const Datagram& datagram) {
  Connection& connection = to(datagram.from);
  if (connection.failure) return;
  if (datagram.number == 0 && !connection.ready) switch_to_stream(connection);
  if (connection.qp && !connection.ready) {
    make_ready(connection, datagram.number);
    if (!connection.ready) return;
    connection.credits.receive(datagram.credits);
  }
  if (connection.qp && datagram.ready != 0) connection.established = true;
  if (datagram.wants_answer != 0) send_handshake(connection);
}

void Connections::send_by_stream(Connection& connection, Bytes packet) {
  connection.stream->send(packet);
  streaming_.insert(&connection);
}

void Connections::on_stream_datagram(const Datagram& datagram, StreamSink* sink) {
  Connection& connection = to(datagram.from);
  if (connection.failure || connection.ready) return;
  switch_to_stream(connection);
  streaming_.insert(&connection);
  DatagramStream& stream = *connection.stream;
  if (datagram.kind == Datagram::kAcknowledgement) return stream.on_acknowledgement(datagram);
  const Bytes packet = stream.on_segment(datagram, parts_.datagrams.payload(), sink != nullptr);
  if (sink && !packet.empty()) sink->on_streamed(connection, packet);
}

bool Connections::poll(StreamSink* sink) {
  constexpr int kMostAtOnce = 256;
  int heard = 0;
  for (; heard < kMostAtOnce; ++heard) {
    const auto datagram = parts_.datagrams.receive();
    if (!datagram) break;
    if (datagram->kind == Datagram::kHandshake) {
      on_handshake(*datagram);
    } else if (datagram->kind == Datagram::kSegment ||
               datagram->kind == Datagram::kAcknowledgement) {
      on_stream_datagram(*datagram, sink);
    }
  }
  if (has_timeouts()) repeat_what_is_due();
  return heard > 0;
}

// Thousands of handshakes may be under way, so they are not walked at every poll.
void Connections::repeat_what_is_due() {
  constexpr auto kPause = std::chrono::microseconds(250);
  const Clock::time_point now = Clock::now();
  std::erase_if(streaming_, [&](Connection* connection) {
    if (connection->stream->silence() > patience_) fail_for_silence(*connection, "datagrams");
    if (!connection->failure) connection->stream->advance(now);
    return connection->failure || connection->stream->is_idle();
  });
  if (now < next_handshakes_) return;
  next_handshakes_ = now + kPause;
  std::erase_if(connecting_, [&](Connection* connection) {
    const bool settled = connection->established || connection->stream || connection->failure;
    if (!settled) repeat_handshake(*connection, now);
    return settled;
  });
}

}  // namespace pinion::transport::verbs
