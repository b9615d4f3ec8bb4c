// The lane within a node: polled rings for packets, and the kernel's cross-memory calls for direct
// transfers. Both cores copy a large message either way: as a pipeline through the ring, or a half
// each by those calls, which need no help from a sender that has gone on to other work.
#pragma once

#include <sys/uio.h>

#include <vector>

#include "transport/lane.h"
#include "transport/shm/copy_policy.h"
#include "transport/shm/peer_heaps.h"
#include "transport/shm/segment.h"
#include "transport/shm/shuttles.h"
#include "transport/shm/waker.h"

namespace pinion::transport::shm {

struct Neighbour {
  Peer peer;
  pid_t pid;  // 0 if it is in another PID namespace.
};

class ShmLane final : public NodeLane {
 public:
  // `ranks` lists those that share `segment`, `self` among them, in rank order. On a
  // `crowded` node the two ends of a pipeline would seldom run at the same time.
  ShmLane(Segment segment, const std::vector<Neighbour>& ranks, Peer self, bool crowded);

  // The presence of any rank of the node. This call and the next need no lock.
  Presence& presence(Peer peer) const { return by_peer_[peer]->waker.peer(); }
  // Whether another rank was last seen on that core.
  bool has_neighbour_on(int core) const;

  bool send(Peer to, const Header& header, const Buffer& payload, size_t position,
            size_t size) override;
  bool send_shared(Peer to, const Header& header, const Buffer& payload, size_t position,
                   size_t size, uint64_t multicast) override;
  bool poll(Sink& sink) override;
  void check(Peer peer) override;
  void note_backlog(Peer to, bool waiting) override;
  void wake_peers(Clock::time_point now) override;

  FlagSets* flags_of(Peer peer) override { return &segment_.flags(index_of(pair(peer))); }
  void wake_if_asleep(Peer peer) override { pair(peer).waker.wake_if_asleep(); }

  Exposure expose(Range memory, cache::Access access) override;
  void unexpose(const Exposure& exposure) override { heaps_.withdraw(exposure.memory); }
  Read read(Peer from, RemoteMemory source, const Exposure& target, size_t offset, size_t size,
            uint64_t token) override;

  void attend(Peer to, uint64_t send_id, Range source) override;
  bool prefers_packets(Peer from, uint64_t send_id, size_t size) override;
  bool is_attended(Peer from, uint64_t send_id) override;

  uint64_t offer(Peer to) override;
  bool retract(Peer to, uint64_t ticket) override;
  bool claim(Peer from, uint64_t ticket) override;
  bool write(Peer to, Range source, RemoteMemory target) override;

 private:
  struct Pair {
    RingWriter out;
    RingReader in;
    Shuttles shuttles;
    Waker waker;
    Neighbour neighbour;
    bool listed = false;
    bool heard = false;
    bool burst = false;  // The last look at its ring found a packet.
    bool ended = false;
    bool offered = false;  // The peer has been offered a share of the current read.
    StorePolicy stores{};
    ReadPolicy reads{};
  };
  using CrossMemoryCall = ssize_t(pid_t, const iovec*, unsigned long, const iovec*, unsigned long,
                                  unsigned long);

  Pair& pair(Peer peer) { return *by_peer_[peer]; }
  int index_of(const Pair& pair) const { return &pair - pairs_.data(); }
  void commit(Pair& with, const Header& header, size_t size, Place place);
  Place store(Pair& with, const Buffer& payload, size_t position, size_t size, std::byte* in_ring);
  bool deliver(Pair& with, const Cell& cell, Sink& sink);
  void join_senders_of(Pair& pair);
  void poll_new_senders();
  void report_ended(Sink& sink);
  bool copy(CrossMemoryCall call, Peer peer, Range local, uintptr_t remote);

  Segment segment_;
  const int own_index_;
  const SenderList senders_;
  Board board_;
  PeerHeaps heaps_;
  ChangeDetector changes_;
  std::vector<Pair> pairs_;  // By index within the node.
  std::vector<Pair*> by_peer_;
  std::vector<Pair*> polled_;
  std::vector<Pair*> in_use_;  // In either direction.
  // Peers that have ended. Each is reported once its last packet has been taken.
  std::vector<Pair*> unreported_;
  uint32_t senders_seen_ = 0;
  uint64_t last_ticket_ = 0;
  bool cross_memory_allowed_ = true;
};

}  // namespace pinion::transport::shm
