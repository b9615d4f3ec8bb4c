// A lane moves bytes between ranks and knows nothing of messages.
//
// It offers packets, which arrive whole, once and in order, and direct reads of memory that a peer
// has exposed. Every call needs the engine's lock, and none waits for a peer.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/counters.h"
#include "base/data/buffer.h"
#include "base/system.h"
#include "cache/device_regions.h"
#include "transport/flag_set.h"

namespace pinion::transport {

// A rank of the job.
using Peer = int;
constexpr Peer kAnyPeer = -1;
using Bytes = std::span<const std::byte>;

// Where a rank runs: its node, and then its Processors::domains.
using Location = std::array<int32_t, 4>;

// No lane has a higher eager limit.
constexpr size_t kMostEagerBytes = 64 * kKiB;

// Whether a packet is worth waking the progress thread of a peer that is away from Pinion.
enum class Urgency : uint16_t {
  kNone,
  kIfReceiving,  // The sender waits for an answer, which a posted receive may give.
  kAlways,       // The sender waits for an answer that the peer can give now.
};

// Travels with every packet; packets.h gives the fields their meaning.
struct Header {
  uint64_t subject;
  uint64_t detail;
  uint32_t size;
  uint16_t kind;
  Urgency urgency = Urgency::kNone;
};

// How a peer names exposed memory. An address of 0 means that there is none. Within a node a key
// other than 0 means that the peer can map the memory (MappedMemory), which may then be scattered
// and have no address.
struct RemoteMemory {
  uint64_t address = 0;
  uint64_t key = 0;

  explicit operator bool() const { return address != 0; }
  RemoteMemory operator+(size_t offset) const { return {address + offset, key}; }
};

struct Exposure {
  RemoteMemory memory;
  cache::Region* region = nullptr;  // On a lane that registers.
};

// What a lane reports to. Each call may use the lane, but not poll it.
class Sink {
 public:
  virtual ~Sink() = default;
  // `payload` lasts until the call returns. True if the lane had better leave the next packet where
  // it is, for the receive that will be posted for it.
  virtual bool on_packet(Peer from, const Header& header, Bytes payload) = 0;
  // `size` more bytes of a started read have arrived.
  virtual void on_read(uint64_t token, size_t size) = 0;
  // From now on the lane takes no packet for `peer`, brings none from it, and touches no memory on
  // its behalf. `was_sent_to` is false if the lane never took a packet for `peer`.
  virtual void on_lost(Peer peer, const Failure& cause, bool was_sent_to) = 0;
};

// How an adapter wakes a progress thread. These calls need no lock.
class AdapterEvents {
 public:
  virtual ~AdapterEvents() = default;

  // Sleeps until the event that NetworkLane::listen asked for. False if the time ran out first.
  virtual bool wait(Clock::duration longest) = 0;
  // Ends that sleep, and all later ones.
  virtual void interrupt() = 0;
  // Whether packets have had to wait since the last call.
  virtual bool take_backlog_mark() = 0;
};

class NodeLane;
class NetworkLane;

class Lane {
 public:
  enum class Reach { kSelf, kNode, kNetwork };

  struct Traits {
    Reach reach;
    size_t fragment_size;  // The most payload in a packet.
    size_t eager_limit;    // Larger messages wait for their receive.
    Counter& bytes_sent;
    // For a lane whose receiver copies one packet while the sender copies the next. A message of
    // several times this size is split into more packets than it needs, so that the copies overlap.
    size_t overlap_size = 0;
    // For a lane on which exposing memory takes time. A message of several times this size goes in
    // pieces of this size, so that one is exposed while another travels.
    size_t piece_size = 0;

    // The payload of each packet of a message.
    size_t fragment_for(size_t size) const {
      constexpr size_t kPacketsToOverlap = 4;
      if (overlap_size == 0 || size < 2 * overlap_size) return fragment_size;
      return std::min(round_up(size / kPacketsToOverlap, overlap_size), fragment_size);
    }
  };

  enum class Read { kDone, kStarted, kRefused };

  explicit Lane(Traits lane_traits) : Lane(lane_traits, nullptr, nullptr) {}
  Lane(const Lane&) = delete;
  Lane& operator=(const Lane&) = delete;
  virtual ~Lane() = default;

  // Sends a copy of `size` bytes at `position` of `payload`. False while there is no credit or no
  // connection.
  virtual bool send(Peer to, const Header& header, const Buffer& payload, size_t position,
                    size_t size) = 0;

  // True if anything happened.
  virtual bool poll(Sink& sink) = 0;

  // Starts to find out whether a peer, or with kAnyPeer each one in use, is still there.
  virtual void check(Peer) {}

  // Whether packets for a peer are waiting because `send` has refused them.
  virtual void note_backlog(Peer, bool /*waiting*/) {}

  // Makes memory usable for direct transfers until `unexpose`. Empty if it has to be copied.
  virtual Exposure expose(Range memory, cache::Access access) = 0;
  virtual void unexpose(const Exposure&) {}

  // Reads `size` bytes at `offset` of `source` to the same offset of `target`.
  virtual Read read(Peer from, RemoteMemory source, const Exposure& target, size_t offset,
                    size_t size, uint64_t token) = 0;

  const Traits traits;
  // This lane, if it is of that kind. Otherwise null.
  NodeLane* const node;
  NetworkLane* const network;

 protected:
  Lane(Traits lane_traits, NodeLane* as_node, NetworkLane* as_network)
      : traits(lane_traits), node(as_node), network(as_network) {}
};

// Lets a rank work on its peers' buffers where they lie, in their shared heaps.
class MappedMemory {
 public:
  // Below this size two copies take less time than the answer that one copy needs.
  static constexpr size_t kLeastSize = 12 * kKiB;

  // A bit of a sender's key: it would rather write the message than have it read.
  static constexpr uint64_t kToBeWritten = uint64_t{1} << 32;

  virtual ~MappedMemory() = default;

  // Lets that peer map the first `size` bytes of `buffer`, until the lane's `unexpose`. The key is
  // 0 if it cannot.
  virtual RemoteMemory share(Peer with, const Buffer& buffer, size_t size) = 0;
  // The same for a send whose rank has the time to write it. The key is also 0 if the message
  // `may_be_eager`, and that is faster.
  virtual RemoteMemory share_source(Peer with, const Buffer& buffer, bool may_be_eager) = 0;
  // A hint that the buffer at that address is being filled anew.
  virtual void note_change(uintptr_t address) = 0;

  // What a peer has shared, at this process's addresses. It lasts until the next call.
  virtual std::optional<Buffer> view(Peer owner, RemoteMemory memory, size_t size) = 0;

  // Each copies a part of a message, from or to a view. `shared` is what the sender has shared.
  virtual void read(Peer from, RemoteMemory shared, const Buffer& view, const Buffer& target,
                    size_t position, size_t size) = 0;
  virtual void write(Peer to, RemoteMemory shared, const Buffer& source, const Buffer& view,
                     size_t position, size_t size) = 0;
};

// A lane between ranks that share memory. Their cores do the copying.
class NodeLane : public Lane {
 public:
  explicit NodeLane(Traits lane_traits) : Lane(lane_traits, this, nullptr) {}

  // As `send`, for a payload that goes to several peers: the calls with the same `multicast`, which
  // is not 0, may share one copy of it.
  virtual bool send_shared(Peer to, const Header& header, const Buffer& payload, size_t position,
                           size_t size, uint64_t /*multicast*/) {
    return send(to, header, payload, position, size);
  }

  MappedMemory* mapped = nullptr;  // Null if the lane has none.
  bool is_crowded = false;         // The two ends of a transfer seldom run at the same time.

  // Of any rank of the node, this one included. Null if the lane has none. Needs no lock.
  virtual FlagSets* flags_of(Peer) { return nullptr; }
  // After a flag has been raised for that peer.
  virtual void wake_if_asleep(Peer) {}

  // Call it now and then while this rank waits. It wakes the peers that hold it up.
  virtual void wake_peers(Clock::time_point now) = 0;

  // Packets may be faster than a direct transfer, but only while the sender drives its engine. The
  // sender promises to do so with `attend`, and the receiver asks `prefers_packets` before it
  // reads. `source` is empty for a send from the shared heap.
  virtual void attend(Peer to, uint64_t send_id, Range source) = 0;
  virtual bool prefers_packets(Peer from, uint64_t send_id, size_t size) = 0;
  virtual bool is_attended(Peer from, uint64_t send_id) = 0;

  // The receiver may offer a share of the copying to the sender. It gets a ticket, or 0 if the lane
  // declines, and must call `retract` before its next offer. Of `claim`, on the sender, and
  // `retract`, exactly one succeeds; whoever wins copies the share.
  virtual uint64_t offer(Peer to) = 0;
  virtual bool retract(Peer to, uint64_t ticket) = 0;
  virtual bool claim(Peer from, uint64_t ticket) = 0;
  // Copies a claimed share. False if the kernel refuses that.
  virtual bool write(Peer to, Range source, RemoteMemory target) = 0;
};

// A lane over an adapter. Its `read` can reach the memory of a GPU.
class NetworkLane : public Lane {
 public:
  explicit NetworkLane(Traits lane_traits) : Lane(lane_traits, nullptr, this) {}

  // For a peer that a packet has come from: whether `read` will never be refused.
  virtual bool can_read(Peer from) const = 0;

  // The packets between these two calls may be posted together.
  virtual void begin_batch() = 0;
  virtual void end_batch() = 0;

  // In place of `poll` while no packet is wanted: keeps connections and registrations in order.
  virtual void poll_control() = 0;

  // The caller will poll once more and then stop: asks the adapter for an event when there is work
  // again. True if the lane has timeouts running, and so needs a poll soon in any case.
  virtual bool listen() = 0;

  // The adapter's registrations of that GPU's memory.
  virtual cache::DeviceRegions& device_regions(cache::DeviceMemory& gpu) = 0;
};

// By peer; null where no lane reaches.
using Routes = std::vector<Lane*>;

}  // namespace pinion::transport
