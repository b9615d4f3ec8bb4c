// What a rank has posted on the connections of one rail, and the slots that hold the packets
// meanwhile.
//
// A small packet goes inline, needs no slot, and mostly asks for no completion: a later request's
// completion stands for all that came before it on that connection. Packets in a batch are chained,
// and posted in one call. A call that fails marks the connection as broken.
#pragma once

#include <array>
#include <vector>

#include "transport/verbs/connections.h"

namespace pinion::transport::verbs {

// An RDMA read, with the keys that each rail would need for it.
struct Read {
  // Splits off at most `most` bytes at the start.
  Read take(size_t most) {
    Read first = *this;
    first.target.end = target.begin + std::min(target.size(), most);
    source += first.target.size();
    target.begin = first.target.end;
    return first;
  }

  Peer from;
  uint64_t source;
  Range target;
  std::array<uint32_t, 2> remote_keys;
  std::array<uint32_t, 2> local_keys;
  uint64_t token;
};

class SendQueues {
 public:
  // This class may use `room` entries of the completion queue. `rail` chooses a Read's keys.
  SendQueues(Slots slots, uint32_t room, size_t rail);

  // Where to write a packet of `size` bytes for `commit`. Null while there is no room.
  std::byte* reserve(const Connection& connection, size_t size);

  struct Flags {
    bool watched = false;    // It gets a completion of its own, and so shows a dead peer.
    bool solicited = false;  // It wakes the peer's progress thread, if that is listening.
    bool alone = false;      // Nothing may join it.
  };
  void commit(Connection& connection, size_t size, Flags flags);

  // In a batch: where to write `size` more bytes of the last packet, if that is for the same
  // connection and would have at most `most` bytes. Otherwise null.
  std::byte* extend(const Connection& connection, size_t size, size_t most, bool solicited);

  void begin_batch() { batching_ = true; }
  void end_batch();

  // False while there is no room.
  bool read(Connection& connection, const Read& read);
  bool has_reads() const { return free_reads_.size() < kMostReads; }
  // Posts the last byte of the connection's last read once more, as a request of its own.
  void repeat_last_byte(Connection& connection);

  static bool is_own(const ibv_wc& completion) { return (completion.wr_id & kOwnBit) != 0; }
  static Peer peer_of(const ibv_wc& completion) { return (completion.wr_id & ~kOwnBit) >> 32; }
  // Adds the reads that have ended to `finished`.
  void on_completion(Connection& connection, const ibv_wc& completion, std::vector<Read>& finished);

  // Takes back what a connection held, once its queue pair has stopped. Returns its reads.
  std::vector<Read> drop(Connection& connection);

 private:
  static constexpr uint64_t kOwnBit = uint64_t{1} << 63;
  static constexpr size_t kLongestChain = 16;
  static constexpr size_t kMostReads = 64;

  bool has_room(const Connection& connection) const;
  bool goes_inline(const Connection& connection, size_t size) const {
    return size <= connection.inline_size && !batching_;
  }
  ibv_send_wr& append(Connection& connection, ibv_sge element, uint16_t holding);
  void post_chain(bool signalled);
  void retire_oldest(Connection& connection, std::vector<Read>& reads);

  const Slots slots_;
  const uint32_t room_;
  const size_t rail_;
  uint32_t outstanding_ = 0;
  std::vector<uint16_t> free_slots_;
  std::vector<uint16_t> free_reads_;
  std::array<Read, kMostReads> reads_{};
  std::array<std::byte, Connection::kMostInline> inline_packet_{};
  bool batching_ = false;
  bool may_extend_ = false;
  Connection* chained_on_ = nullptr;
  size_t chained_ = 0;
  std::array<ibv_send_wr, kLongestChain> requests_{};
  std::array<ibv_sge, kLongestChain> elements_{};
};

}  // namespace pinion::transport::verbs
