// The lives of queues and address handles, and a queue pair's states.

#include <algorithm>

#include "tests/fake_verbs/channels.h"

namespace fake_verbs {
namespace {

struct Transition {
  ibv_qp_type type;
  ibv_qp_state from, to;
  int required, optional;
};

constexpr int kPlace = IBV_QP_PKEY_INDEX | IBV_QP_PORT;
constexpr int kRcTuning = IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER;
constexpr int kUdTuning = IBV_QP_CUR_STATE | IBV_QP_QKEY;

// Alternate paths and the drained state are left out.
constexpr Transition kTransitions[] = {
    {IBV_QPT_RC, IBV_QPS_RESET, IBV_QPS_INIT, kPlace | IBV_QP_ACCESS_FLAGS, 0},
    {IBV_QPT_RC, IBV_QPS_INIT, IBV_QPS_INIT, 0, kPlace | IBV_QP_ACCESS_FLAGS},
    {IBV_QPT_RC, IBV_QPS_INIT, IBV_QPS_RTR,
     IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
         IBV_QP_MIN_RNR_TIMER,
     IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX},
    {IBV_QPT_RC, IBV_QPS_RTR, IBV_QPS_RTS,
     IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
     kRcTuning},
    {IBV_QPT_RC, IBV_QPS_RTS, IBV_QPS_RTS, 0, kRcTuning},
    {IBV_QPT_UD, IBV_QPS_RESET, IBV_QPS_INIT, kPlace | IBV_QP_QKEY, 0},
    {IBV_QPT_UD, IBV_QPS_INIT, IBV_QPS_INIT, 0, kPlace | IBV_QP_QKEY},
    {IBV_QPT_UD, IBV_QPS_INIT, IBV_QPS_RTR, 0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY},
    {IBV_QPT_UD, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QP_SQ_PSN, kUdTuning},
    {IBV_QPT_UD, IBV_QPS_RTS, IBV_QPS_RTS, 0, kUdTuning},
    {IBV_QPT_UD, IBV_QPS_SQE, IBV_QPS_RTS, 0, kUdTuning},
};

bool is_allowed(const Endpoint& endpoint, ibv_qp_state to, int mask) {
  mask &= ~IBV_QP_STATE;
  if (to == IBV_QPS_RESET) return mask == 0;
  if (to == IBV_QPS_ERR) return mask == 0 && endpoint.state != IBV_QPS_RESET;
  return std::any_of(std::begin(kTransitions), std::end(kTransitions), [&](const Transition& row) {
    return row.type == endpoint.type && row.from == endpoint.state && row.to == to &&
           (mask & ~row.optional) == row.required;
  });
}

bool is_valid(const Fabric& fabric, const Device& device, const ibv_ah_attr& path) {
  const PortId id = device.port(path.port_num);
  if (id == 0) return false;
  if (path.sl > 15) die("service level %d does not fit its 4 bits", path.sl);
  const Port& port = fabric.port(id);
  if (!path.is_global) return !port.ethernet && !port.grh_required;
  return path.grh.sgid_index < kTableSize && port.gids[path.grh.sgid_index] != Gid::kEmpty;
}

// Returns the error for values that the kernel refuses, and aborts on those that it lets through.
int check(const Fabric& fabric, const QueuePair& qp, const ibv_qp_attr& to, int mask) {
  const auto has = [mask](int field) { return (mask & field) != 0; };
  const Device& device = device_of(qp.context);
  if ((has(IBV_QP_PORT) && device.port(to.port_num) == 0) ||
      (has(IBV_QP_PKEY_INDEX) && to.pkey_index >= kTableSize) ||
      (has(IBV_QP_CUR_STATE) && to.cur_qp_state != qp.endpoint->state) ||
      (has(IBV_QP_AV) && (!is_valid(fabric, device, to.ah_attr) ||
                          device.port(to.ah_attr.port_num) != qp.endpoint->port)) ||
      (has(IBV_QP_PATH_MTU) && (to.path_mtu < IBV_MTU_256 || to.path_mtu > IBV_MTU_4096)) ||
      (has(IBV_QP_MAX_QP_RD_ATOMIC) && to.max_rd_atomic > device.shape->rd_atom) ||
      (has(IBV_QP_MAX_DEST_RD_ATOMIC) && to.max_dest_rd_atomic > device.shape->rd_atom)) {
    return EINVAL;
  }
  if (has(IBV_QP_QKEY) && (to.qkey & kPrivilegedQkey) != 0) return EPERM;
  if (has(IBV_QP_PATH_MTU) && to.path_mtu > fabric.port(qp.endpoint->port).mtu) {
    die("a path MTU of %d is above the port's active one", bytes_of(to.path_mtu));
  }
  if ((has(IBV_QP_TIMEOUT) && to.timeout > 31) || (has(IBV_QP_RETRY_CNT) && to.retry_cnt > 7) ||
      (has(IBV_QP_MIN_RNR_TIMER) && to.min_rnr_timer > 31) ||
      (has(IBV_QP_RNR_RETRY) && to.rnr_retry > 7)) {
    die("a timer or a retry count does not fit its field");
  }
  return 0;
}

void apply(const Fabric& fabric, QueuePair& qp, const ibv_qp_attr& to, int mask) {
  const auto has = [mask](int field) { return (mask & field) != 0; };
  Endpoint& endpoint = *qp.endpoint;
  if (has(IBV_QP_PORT)) endpoint.port = device_of(qp.context).port(to.port_num);
  if (has(IBV_QP_PKEY_INDEX)) qp.pkey_index = to.pkey_index;
  if (has(kPlace)) endpoint.pkey = fabric.port(endpoint.port).pkeys[qp.pkey_index];
  if (has(IBV_QP_QKEY)) endpoint.qkey = to.qkey;
  if (has(IBV_QP_ACCESS_FLAGS)) endpoint.access = to.qp_access_flags;
  if (has(IBV_QP_AV)) endpoint.path = to.ah_attr;
  if (has(IBV_QP_PATH_MTU)) endpoint.mtu = to.path_mtu;
  if (has(IBV_QP_DEST_QPN)) endpoint.peer_number = to.dest_qp_num;
  if (has(IBV_QP_RQ_PSN)) endpoint.expected_psn = to.rq_psn & kPsnMask;
  if (has(IBV_QP_MAX_DEST_RD_ATOMIC)) endpoint.max_dest_rd_atomic = to.max_dest_rd_atomic;
  if (has(IBV_QP_SQ_PSN)) qp.next_psn = to.sq_psn & kPsnMask;
  if (has(IBV_QP_TIMEOUT)) qp.timeout = to.timeout;
  if (has(IBV_QP_RETRY_CNT)) qp.retry_count = to.retry_cnt;
  if (has(IBV_QP_RNR_RETRY)) qp.rnr_retry = to.rnr_retry;
  if (has(IBV_QP_MAX_QP_RD_ATOMIC)) qp.max_rd_atomic = to.max_rd_atomic;
}

void note_connection(Counts& counts, const QueuePair& qp) {
  if (qp.srq == nullptr && *counts.device != '\0') return;
  const ibv_ah_attr& path = qp.endpoint->path;
  counts.device = qp.context->device->name;
  counts.port = path.port_num;
  counts.gid_index = path.is_global ? path.grh.sgid_index : -1;
  counts.pkey = qp.endpoint->pkey;
  counts.service_level = path.sl;
  counts.traffic_class = path.is_global ? path.grh.traffic_class : 0;
  counts.mtu = bytes_of(qp.endpoint->mtu);
}

// Drops a queue pair's requests and, as mlx5 does, its unpolled completions. Needs the Node's lock.
void discard_work(Adapter& self, QueuePair& qp) {
  for (; qp.executed < qp.posted; ++qp.executed) {
    if (AddressHandle* handle = qp.requests[qp.executed % qp.requests.size()].handle) {
      --handle->users;
    }
  }
  qp.freed = qp.posted;
  std::erase(self.busy, &qp);
  for (ibv_cq* queue : {qp.send_cq, qp.recv_cq}) {
    auto& ring = self.node.ring<Completion>(static_cast<CompletionQueue*>(queue)->ring);
    for (uint64_t left = ring.size(); left > 0; --left) {
      const Completion completion = ring.pop();
      if (completion.visible.qp_num != qp.qp_num) {
        ring.push(completion);
      } else if (completion.sends_freed == 0) {
        --qp.receives().unpolled;
      }
    }
  }
  if (qp.srq != nullptr) return;
  auto& receives = self.node.ring<Receive>(qp.own_receives.ring);
  receives.popped = receives.pushed.load();
  qp.own_receives.unpolled = 0;
}

bool fits(const ibv_qp_init_attr& wanted, const ibv_pd& domain) {
  const Shape& shape = *device_of(domain.context).shape;
  const ibv_qp_cap& cap = wanted.cap;
  const auto is_local = [&](auto* queue) { return queue && queue->context == domain.context; };
  return is_local(wanted.send_cq) && is_local(wanted.recv_cq) &&
         cap.max_send_wr <= shape.max_qp_wr && cap.max_send_sge <= kMaxElements &&
         cap.max_inline_data <= shape.max_inline &&
         (wanted.srq ? is_local(wanted.srq)
                     : cap.max_recv_wr <= shape.max_qp_wr && cap.max_recv_sge <= kMaxElements);
}

void count_use(const QueuePair& qp, int change) {
  device_of(qp.context).queue_pairs += change;
  static_cast<Domain*>(qp.pd)->users += change;
  static_cast<CompletionQueue*>(qp.send_cq)->users += change;
  static_cast<CompletionQueue*>(qp.recv_cq)->users += change;
  if (qp.srq != nullptr) static_cast<SharedQueue*>(qp.srq)->users += change;
}

void open_endpoint(Node& node, QueuePair& qp) {
  const std::lock_guard lock(node);
  Endpoint& endpoint = node.endpoints[qp.qp_num % kMaxQueuePairs] = {};
  endpoint.number = qp.qp_num;
  endpoint.type = qp.qp_type;
  endpoint.domain = qp.pd->handle;
  endpoint.receives = qp.receives().ring;
  endpoint.receive_domain = (qp.srq ? qp.srq->pd : qp.pd)->handle;
  endpoint.shares_receives = qp.srq != nullptr;
  endpoint.receive_completions = static_cast<CompletionQueue*>(qp.recv_cq)->ring;
  qp.endpoint = &endpoint;
}

}  // namespace
}  // namespace fake_verbs

using namespace fake_verbs;

ibv_cq* ibv_create_cq(ibv_context* context, int entries, void* user, ibv_comp_channel* channel,
                      int vector) {
  const Call call;
  if (entries < 1 || static_cast<uint32_t>(entries) > device_of(context).shape->max_cqe ||
      (channel != nullptr && channel->context != context) || vector != 0) {
    return refuse(EINVAL);
  }
  const Offset ring = call->fabric.create_ring<Completion>(entries);
  if (ring == 0) return refuse(ENOMEM);
  auto* queue = new CompletionQueue{{}, 0, ring, 0};
  queue->context = context;
  queue->cq_context = user;
  queue->cqe = entries;
  queue->handle = ++call->completion_queues;
  queue->channel = channel;
  if (channel != nullptr) join_channel(*call, *queue);
  ++static_cast<Context*>(context)->users;
  return queue;
}

int ibv_destroy_cq(ibv_cq* handle) {
  const Call call;
  auto* queue = static_cast<CompletionQueue*>(handle);
  if (queue->users > 0) return errno = EBUSY;
  if (queue->channel != nullptr) leave_channel(*call, *queue);
  call->fabric.destroy_ring(queue->ring);
  --static_cast<Context*>(queue->context)->users;
  delete queue;
  return 0;
}

ibv_srq* ibv_create_srq(ibv_pd* domain, ibv_srq_init_attr* wanted) {
  const Call call;
  Device& device = device_of(domain->context);
  const ibv_srq_attr& size = wanted->attr;
  if (device.shape->max_srq == 0) return refuse(EOPNOTSUPP);
  if (size.max_wr == 0 || size.max_wr > device.shape->max_srq_wr || size.max_sge > kMaxElements) {
    return refuse(EINVAL);
  }
  if (device.shared_queues == device.shape->max_srq) return refuse(ENOMEM);
  const Offset ring = call->fabric.create_ring<Receive>(size.max_wr);
  if (ring == 0) return refuse(ENOMEM);
  auto* queue = new SharedQueue{{}, 0, {ring, size.max_sge, 0}};
  queue->context = domain->context;
  queue->srq_context = wanted->srq_context;
  queue->pd = domain;
  ++device.shared_queues;
  ++static_cast<Domain*>(domain)->users;
  return queue;
}

int ibv_destroy_srq(ibv_srq* handle) {
  const Call call;
  auto* queue = static_cast<SharedQueue*>(handle);
  if (queue->users > 0) return errno = EBUSY;
  call->fabric.destroy_ring(queue->receives.ring);
  --device_of(queue->context).shared_queues;
  --static_cast<Domain*>(queue->pd)->users;
  delete queue;
  return 0;
}

ibv_qp* ibv_create_qp(ibv_pd* domain, ibv_qp_init_attr* wanted) {
  const Call call;
  const Device& device = device_of(domain->context);
  if (wanted->qp_type != IBV_QPT_RC && wanted->qp_type != IBV_QPT_UD) return refuse(EOPNOTSUPP);
  if (!fits(*wanted, *domain)) return refuse(EINVAL);
  if (wanted->qp_type == IBV_QPT_RC &&
      call->counts.rc_queue_pairs >= call->settings.faults.queue_pairs) {
    return refuse(ENOMEM);
  }
  const uint32_t number = device.queue_pairs < device.shape->max_qp ? call->numbers.take() : 0;
  if (number == 0) return refuse(ENOMEM);
  const ibv_qp_cap& cap = wanted->cap;
  const Offset ring = wanted->srq ? 0 : call->fabric.create_ring<Receive>(cap.max_recv_wr);
  if (!wanted->srq && ring == 0) {
    call->numbers.give_back(number);
    return refuse(ENOMEM);
  }
  auto* qp = call->queue_pairs[number % kMaxQueuePairs] = new QueuePair{};
  qp->context = domain->context;
  qp->qp_context = wanted->qp_context;
  qp->pd = domain;
  qp->send_cq = wanted->send_cq;
  qp->recv_cq = wanted->recv_cq;
  qp->srq = wanted->srq;
  qp->qp_num = number;
  qp->qp_type = wanted->qp_type;
  qp->capacity = cap;
  qp->signals_all = wanted->sq_sig_all != 0;
  qp->own_receives = {ring, cap.max_recv_sge, 0};
  qp->requests.resize(cap.max_send_wr);
  qp->inline_data.resize(size_t{cap.max_send_wr} * cap.max_inline_data);
  open_endpoint(call->node, *qp);
  count_use(*qp, 1);
  call->counts.rc_queue_pairs += qp->qp_type == IBV_QPT_RC;
  return qp;
}

int ibv_modify_qp(ibv_qp* handle, ibv_qp_attr* attributes, int mask) {
  const Call call;
  const std::lock_guard lock(call->node);
  auto& qp = *static_cast<QueuePair*>(handle);
  const ibv_qp_state to = (mask & IBV_QP_STATE) != 0 ? attributes->qp_state : qp.endpoint->state;
  if (!is_allowed(*qp.endpoint, to, mask)) return errno = EINVAL;
  if (const int error = check(call->fabric, qp, *attributes, mask)) return errno = error;
  apply(call->fabric, qp, *attributes, mask);
  qp.state = qp.endpoint->state = to;
  if (to == IBV_QPS_RESET) discard_work(*call, qp);
  if (to == IBV_QPS_ERR) call->node.fail(*qp.endpoint);
  if (to == IBV_QPS_RTR && qp.qp_type == IBV_QPT_RC) note_connection(call->counts, qp);
  return 0;
}

int ibv_destroy_qp(ibv_qp* handle) {
  const Call call;
  const std::lock_guard lock(call->node);
  auto* qp = static_cast<QueuePair*>(handle);
  discard_work(*call, *qp);
  qp->endpoint->number = 0;
  call->queue_pairs[qp->qp_num % kMaxQueuePairs] = nullptr;
  call->numbers.give_back(qp->qp_num);
  call->fabric.destroy_ring(qp->own_receives.ring);
  count_use(*qp, -1);
  delete qp;
  return 0;
}

ibv_ah* ibv_create_ah(ibv_pd* domain, ibv_ah_attr* path) {
  const Call call;
  if (!is_valid(call->fabric, device_of(domain->context), *path)) return refuse(EINVAL);
  ++static_cast<Domain*>(domain)->users;
  return new AddressHandle{{domain->context, domain, 0}, 0, *path};
}

int ibv_destroy_ah(ibv_ah* handle) {
  const Call call;
  auto* address = static_cast<AddressHandle*>(handle);
  if (address->users > 0) die("an address handle is destroyed before its send has completed");
  --static_cast<Domain*>(address->pd)->users;
  delete address;
  return 0;
}
