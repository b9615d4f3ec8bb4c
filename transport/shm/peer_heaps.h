// Maps the shared heaps of the node's other ranks, as far as transfers need them.
#pragma once

#include <vector>

#include "transport/shm/copy_policy.h"
#include "transport/shm/segment.h"

namespace pinion::transport::shm {

class PeerHeaps final : public MappedMemory {
 public:
  PeerHeaps(const Segment& segment, int own_index);
  PeerHeaps(const PeerHeaps&) = delete;
  PeerHeaps& operator=(const PeerHeaps&) = delete;
  ~PeerHeaps() override;

  // For each rank of the node, in their order. A rank in another PID namespace
  // cannot be reached through /proc.
  void add(Peer peer, int index, const RingWriter& out, const RingReader& in, bool can_be_reached);

  RemoteMemory share(Peer with, const Buffer& buffer, size_t size) override;
  RemoteMemory share_source(Peer with, const Buffer& buffer, bool may_be_eager) override;
  void note_change(uintptr_t address) override { changes_.forget(address); }
  void withdraw(RemoteMemory shared);
  std::optional<Buffer> view(Peer owner, RemoteMemory memory, size_t size) override;
  void read(Peer from, RemoteMemory shared, const Buffer& view, const Buffer& target,
            size_t position, size_t size) override;
  void write(Peer to, RemoteMemory shared, const Buffer& source, const Buffer& view,
             size_t position, size_t size) override;

 private:
  struct Other {
    const HeapNotice* notice = nullptr;
    HeapReport* on_own_heap = nullptr;  // What that peer has found out about this rank's heap.
    HeapReport* on_its_heap = nullptr;  // What this rank has found out about that peer's.
    bool can_be_reached = false;
    std::vector<Range> views{};  // By arena, from its start.
    HeapPolicy policy{};
  };

  // The local address of `range.begin`, or 0.
  static uintptr_t map(Other& other, Range range);
  static bool widen(Range& view, const cache::heap::HeapAddress& heap, size_t offset, size_t size);

  const Segment& segment_;
  HeapNotice& own_notice_;
  std::vector<uint16_t> free_places_;  // In `own_notice_.scattered`.
  std::vector<Other> by_peer_;
  ChangeDetector changes_;
};

}  // namespace pinion::transport::shm
