// The memory that the ranks of a node share: a ring for each ordered pair, and for each rank a
// SenderList, a Presence, its FlagSets, a HeapNotice and a Board.
//
// It is a memfd of the first rank, which the others open through /proc or are handed (handover.h).
// So it has no name that another user could open, needs no room in /dev/shm, and leaves nothing
// behind a killed job. Only the pages that are used ever exist.
#pragma once

#include <array>
#include <atomic>

#include "base/shared_file.h"
#include "cache/heap/heap.h"
#include "transport/presence.h"
#include "transport/shm/board.h"
#include "transport/shm/ring.h"

namespace pinion::transport::shm {

// Names this process's namespace of that kind, such as "pid"; or 0.
uint64_t own_namespace(const char* kind);

// Processes with equal identities run on one kernel and mean the same by a process id.
struct NodeIdentity {
  std::array<char, 40> boot_id{};
  uint64_t pid_namespace = 0;

  static NodeIdentity own();
  auto operator<=>(const NodeIdentity&) const = default;
};

// A sender enters itself here before its first packet, so that a rank polls only the rings that are
// in use.
struct SenderList {
  std::atomic<uint32_t>& count;
  std::atomic<uint8_t>* listed;  // By sender.
};

// What a rank tells its peers about its shared heap, before it sends any packet.
struct HeapNotice {
  cache::heap::HeapAddress heap;
  // The scattered buffers of its transfers, since a packet's cell has no room for them.
  alignas(kCacheLine) std::array<Strides, 256> scattered;
};

class Segment {
 public:
  static Result<Segment> attach(const Descriptor& file, int ranks);

  RingShape shape() const { return shape_; }
  SenderList sender_list(int receiver) const;
  Presence& presence(int rank) const;
  FlagSets& flags(int rank) const;
  HeapNotice& heap_notice(int rank) const;
  std::byte* board(int rank) const;
  std::byte* ring(int sender, int receiver) const;

 private:
  explicit Segment(int ranks);
  size_t flags_offset() const;
  size_t notices_offset() const;
  size_t boards_offset() const;
  size_t rings_offset() const;
  size_t size() const;

  size_t ranks_;
  RingShape shape_;
  size_t sender_list_size_;
  Mapping memory_;
};

}  // namespace pinion::transport::shm
