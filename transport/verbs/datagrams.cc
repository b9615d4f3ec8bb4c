#include "transport/verbs/datagrams.h"

#include <cstring>

namespace pinion::transport::verbs {
namespace {

constexpr size_t kRoutingHeader = sizeof(ibv_grh);  // The adapter puts it before each datagram.
constexpr size_t kDatagramBytes = kRoutingHeader + sizeof(Datagram);
constexpr size_t kLargestDatagram = kKiB;  // Every Ethernet link has that MTU.
// A stray datagram that did not fit would be an error, and put the queue pair out of service. The
// job's Q_Key keeps stray datagrams away.
constexpr size_t kDatagramSlot = round_up(kRoutingHeader + kLargestDatagram, kCacheLine);

// 31 bits, since a Q_Key with the top bit set needs privileges.
uint32_t queue_key(uint64_t secret) { return hash_bits(scramble(~secret), 31); }

// The number of slots for receives, and also for sends. Those for receives come first.
uint32_t slots_for(const Adapter& adapter) {
  constexpr int kEnough = 128;
  return std::min({kEnough, adapter.port().limits.max_qp_wr, adapter.port().limits.max_cqe / 2});
}

}  // namespace

Datagrams::Datagrams(const Adapter& adapter, ibv_comp_channel* channel, Peer self, uint64_t secret,
                     Slots slots)
    : adapter_(adapter),
      self_(self),
      secret_(secret),
      depth_(slots_for(adapter)),
      slots_(std::move(slots)),
      completions_(adapter.create_cq(2 * depth_, channel)) {
  for (size_t slot = 0; slot < depth_; ++slot) free_send_slots_.push_back(depth_ + slot);
}

Result<std::unique_ptr<Datagrams>> Datagrams::open(const Adapter& adapter,
                                                   ibv_comp_channel* channel, Peer self,
                                                   uint64_t secret) {
  auto slots = adapter.create_slots(size_t{2} * slots_for(adapter), kDatagramSlot);
  if (!slots) return slots.failure();
  std::unique_ptr<Datagrams> endpoint(
      new Datagrams(adapter, channel, self, secret, std::move(*slots)));
  bool good = endpoint->completions_ && endpoint->create_queue_pair();
  for (size_t slot = 0; good && slot < endpoint->depth_; ++slot)
    good = endpoint->post_receive(slot);
  if (!good) return Failure::from_errno("cannot make a datagram queue pair");
  return endpoint;
}

bool Datagrams::create_queue_pair() {
  ibv_qp_init_attr shape{};
  shape.qp_type = IBV_QPT_UD;
  shape.send_cq = shape.recv_cq = completions_.get();
  shape.cap = {depth_, depth_, 1, 1, 0};
  shape.sq_sig_all = 1;
  qp_ = adapter_.create_qp(shape);

  ibv_qp_attr settings{};
  settings.qkey = queue_key(secret_);
  return qp_ && adapter_.initialize(*qp_, settings, IBV_QP_QKEY) &&
         adapter_.move_to(IBV_QPS_RTR, *qp_, settings, 0) &&
         adapter_.move_to(IBV_QPS_RTS, *qp_, settings, IBV_QP_SQ_PSN);
}

bool Datagrams::post_receive(size_t slot) {
  ibv_sge element = slots_.element(slot, kDatagramSlot);
  ibv_recv_wr request{slot, nullptr, &element, 1};
  ibv_recv_wr* rejected = nullptr;
  return ibv_post_recv(qp_.get(), &request, &rejected) == 0;
}

Address Datagrams::own_address() const {
  Address address = adapter_.address();
  address.datagram_qp = qp_->qp_num;
  return address;
}

size_t Datagrams::most_payload_for(Peer peer) const {
  const size_t mtu = size_t{128} << std::min(adapter_.address().mtu, addresses_[peer].mtu);
  return std::min(mtu, kLargestDatagram) - sizeof(Datagram);
}

void Datagrams::send(Peer to, Datagram datagram, Bytes payload) {
  auto path = paths_.find(to);
  if (path == paths_.end()) {
    Owned<ibv_ah> handle = adapter_.create_ah(addresses_[to]);
    if (!handle) return;
    path = paths_.emplace(to, std::move(handle)).first;
  }
  if (free_send_slots_.empty()) return;
  const size_t slot = free_send_slots_.back();
  datagram.from = self_;
  datagram.to = to;
  datagram.secret = secret_;
  datagram.payload_size = payload.size();
  std::memcpy(slots_.at(slot), &datagram, sizeof datagram);
  std::ranges::copy(payload, slots_.at(slot) + sizeof datagram);

  ibv_sge element = slots_.element(slot, sizeof datagram + payload.size());
  ibv_send_wr request{};
  request.wr_id = slot;
  request.sg_list = &element;
  request.num_sge = 1;
  request.opcode = IBV_WR_SEND;
  request.send_flags = IBV_SEND_SOLICITED;
  request.wr.ud = {path->second.get(), addresses_[to].datagram_qp, queue_key(secret_)};
  ibv_send_wr* rejected = nullptr;
  if (ibv_post_send(qp_.get(), &request, &rejected) == 0) free_send_slots_.pop_back();
}

std::optional<Datagram> Datagrams::receive() {
  for (ibv_wc completion; ibv_poll_cq(completions_.get(), 1, &completion) == 1;) {
    const size_t slot = completion.wr_id;
    if (slot >= depth_) {
      free_send_slots_.push_back(slot);
      // A failed send stops the send queue, which would otherwise flush every later one.
      // mlx5 does not know that it has stopped, unless it is told.
      ibv_qp_attr stopped{};
      stopped.cur_qp_state = IBV_QPS_SQE;
      if (completion.status != IBV_WC_SUCCESS) {
        adapter_.move_to(IBV_QPS_RTS, *qp_, stopped, IBV_QP_CUR_STATE);
      }
      continue;
    }
    // A flushed receive is not posted again, since it would only be flushed again.
    if (completion.status == IBV_WC_WR_FLUSH_ERR) continue;
    Datagram datagram;
    std::memcpy(&datagram, slots_.at(slot) + kRoutingHeader, sizeof datagram);
    const bool is_good = completion.status == IBV_WC_SUCCESS &&
                         completion.byte_len == kDatagramBytes + datagram.payload_size &&
                         datagram.secret == secret_ && datagram.to == self_ &&
                         static_cast<size_t>(datagram.from) < addresses_.size();
    const std::byte* payload = slots_.at(slot) + kDatagramBytes;
    if (is_good) payload_.assign(payload, payload + datagram.payload_size);
    post_receive(slot);
    if (!is_good) continue;
    if (datagram.kind == Datagram::kPing) {
      send(datagram.from, {.kind = Datagram::kPong});
    } else if (datagram.kind == Datagram::kPong) {
      answered_.insert(datagram.from);
    } else {
      return datagram;
    }
  }
  return std::nullopt;
}

}  // namespace pinion::transport::verbs
