// The ranks of one collective, and the messages between them. Buffers are in host memory.
//
// After a step has failed, a rank still takes the remaining steps, so that no other rank waits for
// ever. In place of data it then sends messages of a size that cannot be right, so that no rank
// takes them for a result.
//
// The calls of Team take the engine's lock.
#pragma once

#include <span>

#include "base/engine_lock.h"
#include "transport/engine/engine.h"

namespace pinion::transport::collectives {

// The tag of a collective's messages. If a rank skips a collective, as after a bad argument, the
// messages that were sent to it cannot match a collective of another kind.
enum class Kind : uint8_t { kBarrier, kBroadcast, kReduce, kAllreduce, kAllgather, kAlltoall };

class Team {
 public:
  // Drives the engine until the transfer is done.
  using Wait = void(const Transfer&);

  struct Means {
    Engine* engine PINION_POINTS_TO_GUARDED;
    cache::Pool& pool;
    Wait* wait;
  };

  // The context of a communicator's collectives, whose messages must not match any of the
  // program's.
  static uint64_t context_for(uint64_t context) {
    return context ^ uint64_t { 1 } << 62;
  }

  // `context` is the communicator's.
  Team(const Means& means, uint64_t context, std::span<const Peer> members, int own_rank, Kind kind)
      : rank(own_rank),
        size(members.size()),
        means_(means),
        context_(context_for(context)),
        tag_(static_cast<int>(kind)),
        members_(members) {}

  // After a failure, `send` and `exchange` signal it to the receiver, and `receive` and `exchange`
  // notice that signal.
  void send(int to, const Buffer& out);
  void send(int one, int other, const Buffer& out);
  // Returns the number of bytes received. As on the native MPIs, a message that is shorter than
  // `in` is no error.
  size_t receive(int from, const Buffer& in, const ReduceOnArrival* reduction = nullptr);
  void exchange(int to, const Buffer& out, int from, const Buffer& in,
                const ReduceOnArrival* reduction = nullptr);

  // These neither signal a failure to the peer nor notice its signal. Each transfer that is started
  // must be finished, and may then be used again.
  void start_send(Transfer& send, int to, const Buffer& out);
  void start_receive(Transfer& receive, int from, const Buffer& in,
                     const ReduceOnArrival* reduction = nullptr);
  void finish(Transfer& transfer);

  // True if a small message has gone at once.
  bool try_send(int to, const Buffer& out);

  // From a rank to itself.
  void copy(const Buffer& out, const Buffer& in);

  // The rank that lies `distance` further round the team, which is at most its size either way.
  int beside(int distance) const {
    const int other = rank + distance;
    return other < 0 ? other + size : other >= size ? other - size : other;
  }

  cache::Pool& pool() const { return means_.pool; }
  bool failed() const { return truncated || failure; }

  const int rank;
  const int size;
  bool skips_empty_blocks = false;  // In `alltoall`. All ranks must agree.
  // The first message that was larger than its receive buffer.
  struct Truncation {
    int from;
    size_t size;
    size_t room;
  };
  std::optional<Truncation> truncated;
  std::optional<Failure> failure;

 private:
  Buffer passed_on(const Buffer& out) const;
  size_t finish_passed_on(Transfer& receive);

  const Means means_;
  const uint64_t context_;
  const int tag_;
  const std::span<const Peer> members_;
};

// Room for a collective's intermediate results.
class Scratch {
 public:
  Scratch(Team& team, size_t size);
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    if (data_ != small_.data()) pool_.deallocate(data_);
  }

  std::byte* data() const { return data_; }

 private:
  cache::Pool& pool_;
  std::byte* data_;
  alignas(kCacheLine) std::array<std::byte, kKiB> small_;
};

}  // namespace pinion::transport::collectives
