// What the processes of a job share: a sparse file with a Node for each, and the routes between
// their ports. A sender works on the receiver's Node, so a receiver needs to make no call.
#pragma once

#include <pthread.h>
#include <sys/types.h>

#include <atomic>
#include <span>

#include "tests/fake_verbs/settings.h"

namespace fake_verbs {

constexpr uint32_t kMaxElements = 4;  // Of a scatter or gather list.
constexpr uint32_t kMaxNodes = 1024;

// Names a port in the whole fabric. It is the port's LID, and the last bytes of its GIDs.
using PortId = uint16_t;
// Names a Ring by its distance from the start of its Node.
using Offset = uint32_t;

struct Elements {
  uint32_t count;
  ibv_sge list[kMaxElements];

  std::span<const ibv_sge> all() const { return {list, count}; }
  uint64_t bytes() const;
};

struct Receive {
  uint64_t id;
  Elements elements;
};

struct Completion {
  ibv_wc visible;
  uint64_t sends_freed;  // Polling it frees the send queue up to here, or if 0, a receive.
  bool solicited = false;
};

// Which completion raises the next event. Each value covers those before it.
enum class Armed : uint8_t { kNo, kSolicited, kAny };

struct Notification {
  Armed armed = Armed::kNo;
  int pipe = -1;       // The channel, as a descriptor of the Node's process.
  uint32_t queue = 0;  // The completion queue's handle.
};

// Its entries follow it in memory. The counts may be read without the Node's lock.
template <class T>
struct Ring {
  uint64_t capacity;
  std::atomic<uint64_t> pushed;
  std::atomic<uint64_t> popped;
  Notification notification;  // Only for completions.

  uint64_t size() const { return pushed - popped; }
  T& at(uint64_t position) { return reinterpret_cast<T*>(this + 1)[position % capacity]; }
  void push(const T& entry) {
    at(pushed) = entry;
    ++pushed;
  }
  T pop() { return at(popped++); }
};

struct Region {
  uint32_t key;  // The lkey, or 0 while the entry is free.
  uint32_t domain;
  int access;
  uint64_t start;
  uint64_t size;
};

// An rkey is its lkey with this bit, so that taking one for the other shows.
constexpr uint32_t kRemoteKey = 1U << 31;

// The side of a queue pair that its peers meet.
struct Endpoint {
  uint32_t number;  // 0 while the entry is free.
  ibv_qp_type type;
  ibv_qp_state state;
  uint32_t domain;
  Offset receives;
  uint32_t receive_domain;
  bool shares_receives;
  Offset receive_completions;
  PortId port;
  uint16_t pkey;
  uint32_t qkey;
  unsigned access;
  ibv_ah_attr path;
  ibv_mtu mtu;
  uint32_t peer_number;
  uint32_t expected_psn;
  uint8_t max_dest_rd_atomic;
};

// One process's adapters. The lock guards the tables and the rings; nobody holds two such locks.
struct Node {
  pthread_mutex_t mutex;
  pid_t pid;
  bool stray_datagrams;
  std::atomic<bool> link_down;
  uint32_t port_count;
  Port ports[kMaxPorts];
  Endpoint endpoints[kMaxQueuePairs];  // By number, modulo the size.
  Region regions[kMaxRegions];         // By key, likewise.

  void lock();
  void unlock();

  template <class T>
  Ring<T>& ring(Offset offset) {
    return *reinterpret_cast<Ring<T>*>(reinterpret_cast<char*>(this) + offset);
  }

  // These need the lock.
  Endpoint* find(uint32_t number);
  bool allows(uint32_t domain, uint32_t key, uint64_t start, uint64_t size, int access) const;
  bool allows(uint32_t domain, const Elements& elements, int access) const;
  void complete(Offset queue, Completion completion);
  void fail(Endpoint& endpoint);  // Flushes its own receives too.
};

class Fabric {
 public:
  // Joins for the rest of the process's life.
  explicit Fabric(const Settings& settings);

  Node& own() const { return *nodes_[index_]; }
  uint32_t index() const { return index_; }
  PortId first_port() const { return 1 + index_ * kMaxPorts; }

  // For a port of this process, or one that route() has returned.
  Node& node_of(PortId id) const { return *nodes_[(id - 1U) / kMaxPorts]; }
  const Port& port(PortId id) const { return node_of(id).ports[(id - 1U) % kMaxPorts]; }
  ibv_gid gid(PortId id, size_t index) const;

  // The port at which a packet arrives, or 0 if it is lost.
  PortId route(PortId from, const ibv_ah_attr& path);

  // 0 if the Node is full.
  template <class T>
  Offset create_ring(uint64_t capacity) {
    const Offset offset = allocate(sizeof(Ring<T>) + capacity * sizeof(T));
    if (offset != 0) new (&own().ring<T>(offset)) Ring<T>{capacity, 0, 0, {}};
    return offset;
  }
  void destroy_ring(Offset offset);

 private:
  struct Block {
    Offset offset;
    uint64_t size;
    bool used;
  };

  Offset allocate(uint64_t size);
  Node* owner(PortId id);  // Null unless a living process has the port.
  Node* map(uint32_t index) const;
  bool has_gid(PortId id, const ibv_gid& wanted, Gid source) const;

  int file_;
  uint32_t index_;
  Node* nodes_[kMaxNodes] = {};
  std::vector<Block> blocks_;
};

bool same_partition(uint16_t one, uint16_t other);

}  // namespace fake_verbs
