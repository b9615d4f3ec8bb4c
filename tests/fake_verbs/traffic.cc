// The way of a work request: posted, put on the wire, completed and polled. Nothing here allocates.

#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "tests/fake_verbs/channels.h"
#include "tests/fake_verbs/wire.h"

namespace fake_verbs {
namespace {

// A request lies untouched for this many polls, or for a tick, so that a buffer reused early shows.
constexpr uint64_t kPollsOfDelay = 4;
constexpr useconds_t kTick = 1000;
constexpr int kIdleTicks = 20;  // Then the engine sleeps until the next request.

ibv_wc_status check_locally(Adapter& self, const QueuePair& qp, const Request& request) {
  const std::lock_guard lock(self.node);
  if (qp.endpoint->state != IBV_QPS_RTS) return IBV_WC_WR_FLUSH_ERR;
  const uint64_t largest = qp.qp_type == IBV_QPT_UD
                               ? bytes_of(self.fabric.port(qp.endpoint->port).mtu)
                               : device_of(qp.context).shape->max_msg_sz;
  if (request.elements.bytes() > largest) return IBV_WC_LOC_LEN_ERR;
  const int access = request.is_read ? IBV_ACCESS_LOCAL_WRITE : 0;
  if (!request.is_inline && !self.node.allows(qp.pd->handle, request.elements, access)) {
    return IBV_WC_LOC_PROT_ERR;
  }
  return request.injected;
}

Outcome execute(Adapter& self, QueuePair& qp, Request& request) {
  if (const ibv_wc_status error = check_locally(self, qp, request)) return error;
  if (qp.qp_type == IBV_QPT_RC) return send_reliably(self, qp, request);
  send_datagram(self, *qp.endpoint, request);
  return IBV_WC_SUCCESS;
}

void finish(Adapter& self, QueuePair& qp, const Request& request, ibv_wc_status status) {
  ++qp.executed;
  if (request.handle != nullptr) --request.handle->users;
  const bool reliable = qp.qp_type == IBV_QPT_RC;
  if (reliable && ++self.rc_requests_executed == self.settings.faults.link_down) {
    self.node.link_down = true;
  }
  if (status == IBV_WC_SUCCESS && !request.signalled) return;
  ibv_wc done{};
  done.wr_id = request.id;
  done.status = status;
  done.opcode = request.is_read ? IBV_WC_RDMA_READ : IBV_WC_SEND;
  done.byte_len = request.is_read ? request.elements.bytes() : 0;
  done.qp_num = qp.qp_num;
  const std::lock_guard lock(self.node);
  self.node.complete(static_cast<CompletionQueue*>(qp.send_cq)->ring, {done, qp.executed});
  if (status == IBV_WC_SUCCESS || qp.endpoint->state != IBV_QPS_RTS) return;
  if (reliable) {
    self.node.fail(*qp.endpoint);
  } else {
    qp.endpoint->state = IBV_QPS_SQE;
  }
}

void advance(Adapter& self, uint64_t polls) {
  const int callers_errno = errno;
  self.polls += polls;
  std::erase_if(self.busy, [&self](QueuePair* qp) {
    while (qp->executed < qp->posted) {
      if (self.rc_requests_executed >= self.settings.faults.fatal) return false;
      Request& request = qp->requests[qp->executed % qp->requests.size()];
      const Outcome outcome = request.due <= self.polls ? execute(self, *qp, request) : Outcome{};
      if (!outcome) return false;
      finish(self, *qp, request, *outcome);
    }
    return true;
  });
  errno = callers_errno;
}

void* run_engine(void* /*unused*/) {
  Adapter& self = adapter();
  for (int idle = 0;; usleep(kTick)) {
    std::unique_lock lock(self.mutex);
    idle = self.busy.empty() ? idle + 1 : 0;
    advance(self, kPollsOfDelay);
    if (idle < kIdleTicks) continue;
    self.engine_sleeps = true;
    lock.unlock();
    sem_wait(&self.doorbell);
    idle = 0;
  }
}

Elements copy_elements(const ibv_sge* list, int count) {
  Elements elements{static_cast<uint32_t>(count), {}};
  std::copy_n(list, count, elements.list);
  return elements;
}

// Counts a request, and marks it for the faults that go by the counts.
void count(Adapter& self, const ibv_context* context, Request& request) {
  Counts& counts = self.counts;
  const Faults& faults = self.settings.faults;
  if (request.handle == nullptr && self.first_used == nullptr) self.first_used = context;
  counts.solicited_sends += request.solicited;
  if (request.handle != nullptr) {
    ++counts.datagrams;
    request.lost =
        counts.datagrams >= faults.first_dropped && counts.datagrams <= faults.last_dropped;
  } else if (request.is_read) {
    if (counts.reads == 0) counts.most_registrations_before_first_read = counts.registrations;
    if (++counts.reads == faults.fail_read) request.injected = IBV_WC_REM_ACCESS_ERR;
    if (context != self.first_used && ++self.striped_reads == faults.fail_striped_read)
      request.injected = IBV_WC_REM_ACCESS_ERR;
    if (counts.reads == faults.stall_read) request.due = kNever;
    counts.largest_read = std::max(counts.largest_read, request.elements.bytes());
  } else {
    if (++counts.send_requests == faults.fail_send) request.injected = IBV_WC_REM_OP_ERR;
    counts.inline_sends += request.is_inline;
    counts.signalled_sends += request.signalled;
  }
}

void address_datagram(const QueuePair& qp, const ibv_send_wr& wanted, Request& request) {
  auto* handle = static_cast<AddressHandle*>(wanted.wr.ud.ah);
  if (handle == nullptr || handle->pd != qp.pd ||
      device_of(qp.context).port(handle->path.port_num) != qp.endpoint->port) {
    die("a datagram needs an address handle of its queue pair's domain and port");
  }
  ++handle->users;
  request.handle = handle;
  request.remote_number = wanted.wr.ud.remote_qpn;
  request.remote_key = wanted.wr.ud.remote_qkey;
}

int enqueue(Adapter& self, QueuePair& qp, const ibv_send_wr& wanted) {
  Request request{};
  request.is_read = wanted.opcode == IBV_WR_RDMA_READ;
  request.is_inline = (wanted.send_flags & IBV_SEND_INLINE) != 0;
  if (qp.state < IBV_QPS_RTS) die("a send is posted before its queue pair is ready to send");
  if (wanted.opcode != IBV_WR_SEND && !(request.is_read && qp.qp_type == IBV_QPT_RC)) {
    die("opcode %d is not offered on this queue pair", wanted.opcode);
  }
  if (request.is_read && request.is_inline) die("a read cannot be inline");
  if (qp.posted - qp.freed == qp.requests.size() ||
      static_cast<uint32_t>(wanted.num_sge) > qp.capacity.max_send_sge) {
    return ENOMEM;
  }
  const size_t slot = qp.posted % qp.requests.size();
  request.id = wanted.wr_id;
  request.signalled = qp.signals_all || (wanted.send_flags & IBV_SEND_SIGNALED) != 0;
  request.solicited = !request.is_read && (wanted.send_flags & IBV_SEND_SOLICITED) != 0;
  request.due = self.polls + kPollsOfDelay;
  request.elements = copy_elements(wanted.sg_list, wanted.num_sge);
  if (request.is_inline) {
    if (request.elements.bytes() > qp.capacity.max_inline_data) return ENOMEM;
    char* copy = qp.inline_data.data() + slot * qp.capacity.max_inline_data;
    request.elements = one_element(copy, gather(request.elements.all(), copy));
  }
  if (qp.qp_type == IBV_QPT_UD) address_datagram(qp, wanted, request);
  if (request.is_read) {
    request.remote_address = wanted.wr.rdma.remote_addr;
    request.remote_key = wanted.wr.rdma.rkey;
  }
  count(self, qp.context, request);
  qp.requests[slot] = request;
  if (qp.posted++ == qp.executed) self.busy.push_back(&qp);
  return 0;
}

void end_stall(QueuePair& qp) {
  for (uint64_t waiting = qp.executed; waiting < qp.posted; ++waiting) {
    Request& request = qp.requests[waiting % qp.requests.size()];
    if (request.due == kNever) request.due = 0;
  }
}

int post_send(ibv_qp* qp, ibv_send_wr* wanted, ibv_send_wr** rejected) {
  const Call call;
  call->counts.post_calls += qp->qp_type == IBV_QPT_RC;
  if (call->engine_sleeps) sem_post(&call->doorbell);
  call->engine_sleeps = false;
  end_stall(*static_cast<QueuePair*>(qp));
  for (; wanted != nullptr; wanted = wanted->next) {
    if (const int error = enqueue(*call, *static_cast<QueuePair*>(qp), *wanted)) {
      *rejected = wanted;
      return error;
    }
  }
  return 0;
}

// Needs the lock.
int add_receives(Node& node, ReceiveQueue& queue, ibv_recv_wr* wanted, ibv_recv_wr** rejected) {
  Ring<Receive>& ring = node.ring<Receive>(queue.ring);
  for (; wanted != nullptr; wanted = wanted->next) {
    const bool full = queue.unpolled == ring.capacity;
    if (full || static_cast<uint32_t>(wanted->num_sge) > queue.max_elements) {
      *rejected = wanted;
      return full ? ENOMEM : EINVAL;
    }
    ++queue.unpolled;
    ring.push({wanted->wr_id, copy_elements(wanted->sg_list, wanted->num_sge)});
  }
  return 0;
}

int post_recv(ibv_qp* handle, ibv_recv_wr* wanted, ibv_recv_wr** rejected) {
  const Call call;
  const std::lock_guard lock(call->node);
  auto& qp = *static_cast<QueuePair*>(handle);
  if (qp.srq != nullptr || qp.state == IBV_QPS_RESET) {
    die("a receive is posted to a queue pair that is reset or has a shared queue");
  }
  const int error = add_receives(call->node, qp.own_receives, wanted, rejected);
  if (qp.endpoint->state == IBV_QPS_ERR) call->node.fail(*qp.endpoint);
  return error;
}

int post_srq_recv(ibv_srq* queue, ibv_recv_wr* wanted, ibv_recv_wr** rejected) {
  const Call call;
  const std::lock_guard lock(call->node);
  return add_receives(call->node, static_cast<SharedQueue*>(queue)->receives, wanted, rejected);
}

int poll_cq(ibv_cq* queue, int most, ibv_wc* results) {
  const Call call;
  advance(*call, 1);
  auto& ring = call->node.ring<Completion>(static_cast<CompletionQueue*>(queue)->ring);
  if (ring.size() == 0) return 0;
  const std::lock_guard lock(call->node);
  int taken = 0;
  while (taken < most && ring.size() > 0) {
    const Completion completion = ring.pop();
    QueuePair& qp = *call->queue_pairs[completion.visible.qp_num % kMaxQueuePairs];
    if (completion.sends_freed != 0) {
      qp.freed = completion.sends_freed;
    } else {
      --qp.receives().unpolled;
    }
    results[taken++] = completion.visible;
  }
  return taken;
}

}  // namespace

void start_engine() {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);  // An adapter takes none of the program's signals.
  pthread_t thread{};
  if (pthread_create(&thread, nullptr, run_engine, nullptr) != 0) die("cannot start a thread");
  pthread_detach(thread);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

ibv_context_ops data_path() {
  ibv_context_ops operations{};
  operations.post_send = post_send;
  operations.post_recv = post_recv;
  operations.post_srq_recv = post_srq_recv;
  operations.poll_cq = poll_cq;
  operations.req_notify_cq = request_notification;
  return operations;
}

}  // namespace fake_verbs
