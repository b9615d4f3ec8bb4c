// What a process keeps to itself: the objects behind the handles of verbs.h, and its counts.
#pragma once

#include <semaphore.h>

#include <cerrno>
#include <mutex>

#include "tests/fake_verbs/fabric.h"

namespace fake_verbs {

constexpr uint32_t kPsnMask = 0xffffff;
constexpr uint32_t kPrivilegedQkey = 1U << 31;

// verbs.RANK.json, written when a device is closed and at exit. Requests are counted when posted.
struct Counts {
  uint64_t post_calls;          // ibv_post_send on RC queue pairs.
  uint64_t send_requests;       // RC sends, without reads.
  uint64_t inline_sends;        // Among those.
  uint64_t signalled_sends;     // Among those.
  uint64_t reads;               // RDMA reads.
  uint64_t largest_read;        // In bytes.
  uint64_t receiver_not_ready;  // This process's sends that had to wait, however long.
  uint64_t rc_queue_pairs;      // Ever created.
  uint64_t registrations;
  uint64_t remote_read_registrations;
  uint64_t remote_write_registrations;
  uint64_t relaxed_registrations;
  uint64_t fork_inits;
  uint64_t most_registrations_before_first_read;  // 0 if there was no read.
  uint64_t datagrams;                             // Outgoing, lost ones too.
  uint64_t solicited_sends;                       // With IBV_SEND_SOLICITED, RC and UD.
  uint64_t notification_requests;                 // ibv_req_notify_cq.
  uint64_t events;                                // Returned by ibv_get_cq_event.

  // Of the last RC queue pair with a shared receive queue to become ready. Without a GRH, gid_index
  // is -1.
  const char* device = "";
  int port, gid_index, pkey, service_level, traffic_class;
  int mtu;  // In bytes.
};

struct Device : ibv_device {
  const Shape* shape;
  PortId first_port;
  uint32_t queue_pairs, shared_queues, regions;

  // 0 if there is no such port.
  PortId port(uint32_t number) const {
    return number >= 1 && number <= shape->ports.size() ? first_port + number - 1 : 0;
  }
};

// `users` counts the objects and requests that must go first.
struct Context : ibv_context {
  int users;
};

struct Domain : ibv_pd {
  int users;
};

struct AddressHandle : ibv_ah {
  int users;
  ibv_ah_attr path;
};

struct CompletionQueue : ibv_cq {
  int users;
  Offset ring;
  uint32_t unacknowledged;  // Events that ibv_get_cq_event has returned.
};

struct Channel : ibv_comp_channel {
  int both_ends;  // Of the pipe whose reading end is `fd`. Never blocks.
  std::vector<CompletionQueue*> queues;
};

struct ReceiveQueue {
  Offset ring;
  uint32_t max_elements;
  uint32_t unpolled;  // A receive takes room until its completion is polled.
};

struct SharedQueue : ibv_srq {
  int users;
  ReceiveQueue receives;
};

struct Request {
  uint64_t id;
  bool is_read, is_inline, signalled, solicited;
  Elements elements;
  uint64_t remote_address;
  uint32_t remote_key;  // The rkey or the qkey.
  uint32_t remote_number;
  AddressHandle* handle;
  ibv_wc_status injected;
  bool lost;
  uint64_t due;           // On Adapter::polls.
  uint64_t silent_since;  // In nanoseconds; 0 while the peer answers.
  uint64_t not_ready_since;
};

struct QueuePair : ibv_qp {
  Endpoint* endpoint;
  ibv_qp_cap capacity;
  bool signals_all;
  ReceiveQueue own_receives;
  uint8_t timeout, retry_count, rnr_retry, max_rd_atomic;
  uint32_t next_psn;
  uint16_t pkey_index;
  std::vector<Request> requests;  // A ring, by the three counts below.
  std::vector<char> inline_data;
  uint64_t posted, executed, freed;

  ReceiveQueue& receives() { return srq ? static_cast<SharedQueue*>(srq)->receives : own_receives; }
};

// Hands out the names of a table's entries. A name modulo the size is the index; the rest changes
// with each use, so that an old name finds nothing.
class Names {
 public:
  Names(uint32_t size, uint32_t limit, uint32_t seed)
      : size_(size), rounds_(limit / size - 1), round_(seed) {}

  // 0 if the table is full.
  uint32_t take() {
    if (free_.empty() && used_ == size_) return 0;
    if (free_.empty()) return name(used_++);
    const uint32_t index = free_.back();
    free_.pop_back();
    return name(index);
  }
  void give_back(uint32_t name) { free_.push_back(name % size_); }

 private:
  uint32_t name(uint32_t index) { return (1 + round_++ % rounds_) * size_ + index; }

  uint32_t size_, rounds_, round_, used_ = 0;
  std::vector<uint32_t> free_;
};

struct Adapter {
  Adapter();

  const Settings settings = read_settings();
  Fabric fabric{settings};
  Node& node = fabric.own();

  std::mutex mutex;  // Guards all below, and is taken before any Node's.
  std::vector<Device> devices;
  Names keys{kMaxRegions, kRemoteKey, fabric.index() * 61};
  Names numbers{kMaxQueuePairs, 1 << 24, fabric.index() * 61};
  uint32_t domains = 0;
  uint32_t completion_queues = 0;
  QueuePair* queue_pairs[kMaxQueuePairs] = {};  // As Node::endpoints.
  std::vector<QueuePair*> busy;                 // Those with requests to execute.
  uint64_t polls = 0;
  uint64_t rc_requests_executed = 0;
  bool has_told_of_fatal = false;
  bool engine_sleeps = false;
  sem_t doorbell;
  Counts counts{};
  const ibv_context* first_used = nullptr;  // By an RC request.
  uint64_t striped_reads = 0;               // On any other.
};

// Never destroyed.
Adapter& adapter();

// The adapter, locked for the length of a call.
class Call {
 public:
  Adapter* operator->() const { return &adapter_; }
  Adapter& operator*() const { return adapter_; }

 private:
  Adapter& adapter_ = adapter();
  std::lock_guard<std::mutex> lock_{adapter_.mutex};
};

inline Device& device_of(ibv_context* context) { return *static_cast<Device*>(context->device); }
inline int bytes_of(ibv_mtu mtu) { return 128 << mtu; }

inline std::nullptr_t refuse(int error) {
  errno = error;
  return nullptr;
}

// Starts the thread that executes the requests of a process that does not poll.
void start_engine();
// Posting, polling and arming.
ibv_context_ops data_path();

}  // namespace fake_verbs
