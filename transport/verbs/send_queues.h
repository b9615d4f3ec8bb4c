// What a rank has posted on its connections, and the slots that hold the packets meanwhile.
//
// A small packet goes inline, needs no slot, and mostly asks for no completion: a later request's
// completion stands for all that came before it on that connection. Packets in a batch are chained,
// and posted in one call. A call that fails marks the connection as broken.
#pragma once

#include <array>
#include <vector>

#include "transport/verbs/connections.h"

namespace pinion::transport::verbs {

class SendQueues {
 public:
  // The slots from `first_slot` on are for sends. This class may use `room` entries of the
  // completion queue.
  SendQueues(const Slots& slots, size_t first_slot, size_t slot_count, uint32_t room);

  // Where to write a packet of `size` bytes for `commit`. Null while there is no room.
  std::byte* reserve(const Connection& connection, size_t size);
  struct Flags {
    bool watched = false;    // It gets a completion of its own, and so shows a dead peer.
    bool solicited = false;  // It wakes the peer's progress thread, if that is listening.
  };
  void commit(Connection& connection, size_t size, Flags flags);

  void begin_batch() { batching_ = true; }
  void end_batch();

  // False while there is no room.
  bool read(Connection& connection, RemoteMemory source, ibv_sge target, uint64_t token);

  bool has_reads() const { return free_reads_.size() < kMostReads; }

  static bool is_own(const ibv_wc& completion) { return (completion.wr_id & kOwnBit) != 0; }
  static Peer peer_of(const ibv_wc& completion) { return (completion.wr_id & ~kOwnBit) >> 32; }
  void on_completion(Connection& connection, const ibv_wc& completion, Sink& sink);

  // Takes back what a connection held, once its queue pair has stopped.
  void drop(Connection& connection);

 private:
  static constexpr uint64_t kOwnBit = uint64_t{1} << 63;
  static constexpr size_t kLongestChain = 16;
  static constexpr size_t kMostReads = 32;

  struct Read {
    uint64_t token;
    size_t size;
  };

  bool has_room(const Connection& connection) const;
  bool goes_inline(const Connection& connection, size_t size) const {
    return size <= connection.inline_size && !batching_;
  }
  ibv_send_wr& append(Connection& connection, ibv_sge element, uint16_t holding);
  void post_chain(bool signalled);
  void retire_oldest(Connection& connection, Sink* sink);

  const Slots& slots_;
  const uint32_t room_;
  uint32_t outstanding_ = 0;
  std::vector<uint16_t> free_slots_;
  std::vector<uint16_t> free_reads_;
  std::array<Read, kMostReads> reads_{};
  std::array<std::byte, Connection::kMostInline> inline_packet_{};

  bool batching_ = false;
  Connection* chained_on_ = nullptr;
  size_t chained_ = 0;
  std::array<ibv_send_wr, kLongestChain> requests_{};
  std::array<ibv_sge, kLongestChain> elements_{};
};

}  // namespace pinion::transport::verbs
