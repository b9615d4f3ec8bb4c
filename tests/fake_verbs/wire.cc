#include "tests/fake_verbs/wire.h"

#include <sys/uio.h>

#include <algorithm>
#include <cstring>
#include <ctime>

namespace fake_verbs {
namespace {

// Far less than an adapter's retries take, to keep tests short. Times are whole nanoseconds, since
// the program may trap inexact floating point.
constexpr uint64_t kPatienceWithTheLost = 200'000'000;
constexpr uint64_t kRnrPause = 1'000'000;
constexpr uint8_t kRnrForever = 7;
constexpr size_t kLargestDatagram = 4096;

uint64_t time_since(uint64_t& start) {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  const uint64_t now = time.tv_sec * uint64_t{1'000'000'000} + time.tv_nsec;
  if (start == 0) start = now;
  return now - start;
}

void* pointer_to(uint64_t address) { return reinterpret_cast<void*>(address); }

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
Outcome deliver(Node& peer, const Endpoint& target, const Elements& payload, ibv_wc arrival,
                bool solicited) {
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
  peer.complete(target.receive_completions, {arrival, 0, solicited});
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
                      const ibv_wc& arrival, bool solicited) {
  const auto offer = [&](size_t bytes, uint64_t receives_to_leave) {
    if (peer.ring<Receive>(target.receives).size() <= receives_to_leave) return;
    const Elements packet = one_element(&datagram, sizeof datagram.header + bytes);
    if (deliver(peer, target, packet, arrival, solicited) == IBV_WC_LOC_PROT_ERR) peer.fail(target);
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

// A peer that is still connecting gets all the time that the queue pair's attributes give it.
Outcome unanswered(const QueuePair& qp, Request& request, bool connecting = false) {
  const uint64_t allowed = (uint64_t{4096} << qp.timeout) * (qp.retry_count + 1);
  const uint64_t waited = time_since(request.silent_since);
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
  const Outcome received = deliver(peer, target, request.elements, {}, request.solicited);
  if (received == IBV_WC_LOC_LEN_ERR) return IBV_WC_REM_INV_REQ_ERR;
  if (received == IBV_WC_LOC_PROT_ERR) return IBV_WC_REM_OP_ERR;
  return received;
}

}  // namespace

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
    deliver_datagram(peer, *target, datagram, size, arrival, request.solicited);
  }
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
    const uint64_t waited = time_since(request.not_ready_since);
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

}  // namespace fake_verbs
