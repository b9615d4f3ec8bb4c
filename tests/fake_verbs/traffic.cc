// The way of a work request: posted, executed against the peer's Node, completed and polled.
// Nothing here allocates.

#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <ctime>
#include <optional>

#include "tests/fake_verbs/adapter.h"

namespace fake_verbs {
namespace {

// A request lies untouched for this many polls, or for a tick, so that a buffer reused early shows.
constexpr uint64_t kPollsOfDelay = 4;
constexpr useconds_t kTick = 1000;
constexpr int kIdleTicks = 20;  // Then the engine sleeps until the next request.
// In seconds, and far less than an adapter's retries take, to keep tests short.
constexpr double kPatienceWithTheLost = 0.2;
constexpr double kRnrPause = 0.001;
constexpr uint8_t kRnrForever = 7;
constexpr size_t kLargestDatagram = 4096;

// Empty while the request has to be tried again.
using Outcome = std::optional<ibv_wc_status>;

double seconds_since(double& start) {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  const double now = time.tv_sec + time.tv_nsec * 1e-9;
  if (start == 0) start = now;
  return now - start;
}

void* pointer_to(uint64_t address) { return reinterpret_cast<void*>(address); }

Elements one_element(const void* data, size_t size) {
  return {1, {{reinterpret_cast<uintptr_t>(data), static_cast<uint32_t>(size), 0}}};
}

size_t gather(std::span<const ibv_sge> elements, char* target) {
  size_t size = 0;
  for (const ibv_sge& element : elements) {
    std::copy_n(static_cast<char*>(pointer_to(element.addr)), element.length, target + size);
    size += element.length;
  }
  return size;
}

// Moves all the bytes of `local`, by process_vm_readv or _writev. False if the peer has just died.
bool transfer(decltype(process_vm_readv)& move, const Node& peer, const Elements& local,
              const Elements& remote) {
  iovec here[kMaxElements];
  iovec there[kMaxElements];
  const auto convert = [](const ibv_sge& from) {
    return iovec{pointer_to(from.addr), from.length};
  };
  std::transform(local.list, local.list + local.count, here, convert);
  std::transform(remote.list, remote.list + remote.count, there, convert);
  const ssize_t moved = move(peer.pid, here, local.count, there, remote.count, 0);
  if (moved == static_cast<ssize_t>(local.bytes())) return true;
  if (moved < 0 && errno == ESRCH) return false;
  if (moved < 0 && errno != EFAULT) die("cannot reach the memory of process %d: %m", peer.pid);
  die("a transfer with process %d uses a registration whose pages are gone", peer.pid);
}

// Fills the next receive, which must exist, and returns the status that it got. Needs the lock.
Outcome deliver(Node& peer, const Endpoint& target, const Elements& payload, ibv_wc arrival) {
  Ring<Receive>& receives = peer.ring<Receive>(target.receives);
  const Receive& receive = receives.at(receives.popped);
  if (payload.bytes() > receive.elements.bytes()) {
    arrival.status = IBV_WC_LOC_LEN_ERR;
  } else if (!peer.allows(target.receive_domain, receive.elements, IBV_ACCESS_LOCAL_WRITE)) {
    arrival.status = IBV_WC_LOC_PROT_ERR;
  } else if (!transfer(process_vm_writev, peer, payload, receive.elements)) {
    return std::nullopt;
  }
  arrival.wr_id = receives.pop().id;
  arrival.opcode = IBV_WC_RECV;
  arrival.byte_len = payload.bytes();
  arrival.qp_num = target.number;
  peer.complete(target.receive_completions, {arrival, 0});
  return arrival.status;
}

bool listens(const Endpoint& endpoint) {
  return endpoint.state == IBV_QPS_RTR || endpoint.state == IBV_QPS_RTS ||
         endpoint.state == IBV_QPS_SQE;
}

// Null unless the packet's port, transport and partition suit the queue pair. Needs the lock.
Endpoint* addressee(Node& peer, PortId port, uint32_t number, const Endpoint& sender) {
  Endpoint* target = peer.find(number);
  if (target == nullptr || target->state == IBV_QPS_RESET) return target;
  const bool suits = target->type == sender.type && target->port == port &&
                     same_partition(target->pkey, sender.pkey);
  return suits ? target : nullptr;
}

struct Datagram {
  ibv_grh header;
  char payload[kLargestDatagram];
};

void deliver_datagram(Node& peer, Endpoint& target, Datagram datagram, size_t size,
                      const ibv_wc& arrival) {
  const auto offer = [&](size_t bytes, uint64_t receives_to_leave) {
    if (peer.ring<Receive>(target.receives).size() <= receives_to_leave) return;
    const Elements packet = one_element(&datagram, sizeof datagram.header + bytes);
    if (deliver(peer, target, packet, arrival) == IBV_WC_LOC_PROT_ERR) peer.fail(target);
  };
  const auto offer_changed = [&](size_t begin, size_t end, char bits) {
    for (size_t i = begin; i < end; ++i) datagram.payload[i] ^= bits;
    offer(size, 1);
    for (size_t i = begin; i < end; ++i) datagram.payload[i] ^= bits;
  };
  if (peer.stray_datagrams) {
    offer_changed(0, 1, 0x40);
    offer(size / 2, 1);
    offer_changed(16, size, static_cast<char>(0xff));
  }
  offer(size, 0);
}

void send_datagram(Adapter& self, const Endpoint& own, const Request& request) {
  const ibv_ah_attr& path = request.handle->path;
  const PortId port = self.fabric.route(own.port, path);
  if (request.lost || port == 0) return;
  Datagram datagram;
  const size_t size = gather(request.elements.all(), datagram.payload);
  if (size > static_cast<size_t>(bytes_of(self.fabric.port(port).mtu))) return;
  std::memset(&datagram.header, 0x5a, sizeof datagram.header);  // Undefined without a GRH.
  ibv_wc arrival{};
  arrival.src_qp = own.number;
  arrival.slid = self.fabric.port(port).ethernet ? 0 : own.port;
  arrival.sl = path.sl;
  if (path.is_global) {
    arrival.wc_flags = IBV_WC_GRH;
    datagram.header = {};
    datagram.header.sgid = self.fabric.gid(own.port, path.grh.sgid_index);
    datagram.header.dgid = path.grh.dgid;
  }
  const uint32_t qkey = (request.remote_key & kPrivilegedQkey) != 0 ? own.qkey : request.remote_key;
  Node& peer = self.fabric.node_of(port);
  const std::lock_guard lock(peer);
  Endpoint* target = addressee(peer, port, request.remote_number, own);
  if (target != nullptr && listens(*target) && target->qkey == qkey) {
    deliver_datagram(peer, *target, datagram, size, arrival);
  }
}

// A peer that is still connecting gets all the time that the queue pair's attributes give it.
Outcome unanswered(const QueuePair& qp, Request& request, bool connecting = false) {
  const double allowed = 4.096e-6 * (uint64_t{1} << qp.timeout) * (qp.retry_count + 1);
  const double waited = seconds_since(request.silent_since);
  if (qp.timeout == 0 || waited < (connecting ? allowed : kPatienceWithTheLost)) return {};
  return IBV_WC_RETRY_EXC_ERR;
}

void check_agreement(const QueuePair& qp, const Endpoint& target, const Request& request) {
  if (target.peer_number != qp.qp_num) {
    die("queue pair %u sends to %u, which is connected to %u", qp.qp_num, target.number,
        target.peer_number);
  }
  if (target.expected_psn != qp.next_psn) {
    die("PSN %u is sent where %u is expected", qp.next_psn, target.expected_psn);
  }
  if (target.mtu != qp.endpoint->mtu) {
    die("path MTUs of %d and %d meet", bytes_of(qp.endpoint->mtu), bytes_of(target.mtu));
  }
  if (request.is_read && (qp.max_rd_atomic == 0 || qp.max_rd_atomic > target.max_dest_rd_atomic)) {
    die("a read with max_rd_atomic %d meets max_dest_rd_atomic %d", qp.max_rd_atomic,
        target.max_dest_rd_atomic);
  }
}

Outcome answer_read(const Node& peer, const Endpoint& target, const Request& request) {
  const uint64_t size = request.elements.bytes();
  if ((target.access & IBV_ACCESS_REMOTE_READ) == 0) return IBV_WC_REM_INV_REQ_ERR;
  if (size > 0 && !peer.allows(target.domain, request.remote_key ^ kRemoteKey,
                               request.remote_address, size, IBV_ACCESS_REMOTE_READ)) {
    return IBV_WC_REM_ACCESS_ERR;
  }
  const Elements source = one_element(pointer_to(request.remote_address), size);
  if (!transfer(process_vm_readv, peer, request.elements, source)) return {};
  return IBV_WC_SUCCESS;
}

Outcome answer_send(Node& peer, const Endpoint& target, const Request& request) {
  const Outcome received = deliver(peer, target, request.elements, {});
  if (received == IBV_WC_LOC_LEN_ERR) return IBV_WC_REM_INV_REQ_ERR;
  if (received == IBV_WC_LOC_PROT_ERR) return IBV_WC_REM_OP_ERR;
  return received;
}

Outcome send_reliably(Adapter& self, QueuePair& qp, Request& request) {
  const Endpoint& own = *qp.endpoint;
  const PortId port = self.fabric.route(own.port, own.path);
  if (port == 0) return unanswered(qp, request);
  Node& peer = self.fabric.node_of(port);
  const std::lock_guard lock(peer);
  Endpoint* target = addressee(peer, port, own.peer_number, own);
  if (target == nullptr) return unanswered(qp, request);
  if (!listens(*target)) return unanswered(qp, request, target->state != IBV_QPS_ERR);
  if (self.fabric.route(port, target->path) != own.port) return unanswered(qp, request);
  check_agreement(qp, *target, request);
  request.silent_since = 0;
  if (!request.is_read && peer.ring<Receive>(target->receives).size() == 0) {
    self.counts.receiver_not_ready += request.not_ready_since == 0;
    const double waited = seconds_since(request.not_ready_since);
    if (qp.rnr_retry == kRnrForever || waited < qp.rnr_retry * kRnrPause) return {};
    return IBV_WC_RNR_RETRY_EXC_ERR;
  }
  const Outcome outcome =
      request.is_read ? answer_read(peer, *target, request) : answer_send(peer, *target, request);
  if (!outcome) return {};
  if (outcome != IBV_WC_SUCCESS) peer.fail(*target);
  qp.next_psn = target->expected_psn = (qp.next_psn + 1) & kPsnMask;
  return outcome;
}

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
void count(Adapter& self, Request& request) {
  Counts& counts = self.counts;
  const Faults& faults = self.settings.faults;
  if (request.handle != nullptr) {
    ++counts.datagrams;
    request.lost =
        counts.datagrams >= faults.first_dropped && counts.datagrams <= faults.last_dropped;
  } else if (request.is_read) {
    if (counts.reads == 0) counts.most_registrations_before_first_read = counts.registrations;
    if (++counts.reads == faults.fail_read) request.injected = IBV_WC_REM_ACCESS_ERR;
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
  count(self, request);
  qp.requests[slot] = request;
  if (qp.posted++ == qp.executed) self.busy.push_back(&qp);
  return 0;
}

int post_send(ibv_qp* qp, ibv_send_wr* wanted, ibv_send_wr** rejected) {
  const Call call;
  call->counts.post_calls += qp->qp_type == IBV_QPT_RC;
  if (call->engine_sleeps) sem_post(&call->doorbell);
  call->engine_sleeps = false;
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
  return operations;
}

}  // namespace fake_verbs
