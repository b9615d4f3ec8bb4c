// Takes the steps of one collective on this rank. Buffers are in host memory, unless
// `use_device` has been called.
//
// A rank whose step has failed still takes all the others, so that no one waits for ever. Where it
// passes data on, it then sends a size that cannot be right, so that no one takes it for a result.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "base/engine_lock.h"
#include "transport/collectives/flags.h"
#include "transport/collectives/reducer.h"
#include "transport/engine/engine.h"

namespace pinion::transport::collectives {

struct Team {
  // The rank that lies `distance` further round the team, which is at most its size either way.
  int beside(int distance) const {
    const int other = rank + distance;
    return other < 0 ? other + size : other >= size ? other - size : other;
  }

  // Of a communicator's collectives, whose messages must not match any of the program's.
  static uint64_t context_for(uint64_t context) { return context ^ (uint64_t{1} << 62); }

  uint64_t context;
  int tag;  // Of one collective's messages.
  const Peer* members;
  int size;
  int rank;
  const Hierarchy* hierarchy;
  Flags* flags;  // Null unless the collective blocks, and the team is within a node.
  // Some rank may have device buffers. A step on those takes tens of microseconds whatever its
  // size, so all ranks then take large steps.
  bool may_use_gpus;
};

// Whether a send has the same bytes as others, so that one copy may serve them all.
enum class Fanout : uint8_t { kAlone, kFirst, kNext };

inline Fanout fanout_of(size_t index, size_t sends) {
  return sends < 2 ? Fanout::kAlone : index == 0 ? Fanout::kFirst : Fanout::kNext;
}

class Runner {
 public:
  // `activity` is null if the caller drives the engine until the collective is over.
  Runner(Engine& engine, const Team& team, Activity* activity)
      : engine_(&engine), team_(team), activity_(activity) {}
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner() {
    end_round();
    if (device_) [[unlikely]]
      give_device_memory_back();
  }

  // Buffers may then also be in the memory of that context. A reduction's must all be.
  void use_device(cuda::Gpu& gpu, const cache::MemoryType& type);
  bool uses_device() const { return device_ != nullptr; }
  std::byte* borrow_device_memory(size_t size);

  // Before each run of an activity, on the program's thread.
  void restart();

  // These start a transfer of the present round. With `left`, the message is combined with that.
  void send(int to, const Buffer& out, Fanout fanout) PINION_NEEDS_LOCK;
  void receive(int from, const Buffer& in, const std::byte* left = nullptr) PINION_NEEDS_LOCK;
  // Sends as much of the buffer as the last receive has brought, if there was one.
  void pass_on(int to, Buffer buffer, Fanout fanout) PINION_NEEDS_LOCK;

  // A transfer of the round that is not done. Once there is none, the round is over.
  const Transfer* pending();
  // Of the round.
  const Transfer& latest() { return slot(started_ - 1).transfer; }

  // For a team whose flags are in use.
  void raise_flag(FlagSet::Direction direction, std::span<const int> readers, const Buffer& out)
      PINION_NEEDS_LOCK;
  void read_flag(const Flag& raised, int from, const Buffer& in);
  // Why that rank's flag may never be raised, or null.
  const Failure* await(int from) PINION_NEEDS_LOCK {
    return engine_->await(team_.members[from], team_.context);
  }
  NodeLane& node_lane() const PINION_ANALYSIS(no_thread_safety_analysis) {
    return *engine_->node_lane(team_.members[team_.beside(1)]);
  }

  void copy(const Buffer& out, const Buffer& in);
  // If `to` is `left`, this may overwrite `right`.
  void reduce(uintptr_t to, uintptr_t left, uintptr_t right, size_t count);

  // The same two with a device, as a message of this rank to itself. It is no part of the round.
  void start_copy(const Buffer& out, const Buffer& in, const std::byte* left = nullptr)
      PINION_NEEDS_LOCK;
  // A transfer of that message that is not done.
  const Transfer* pending_copy();

  bool failed() const { return truncated || failure; }

  const Reducer* reducer = nullptr;  // Of a reduction. It must outlive the runner.
  bool passes_failures = true;       // False if every message holds only its sender's own data.

  // The first message that was larger than its place.
  struct Truncation {
    int from;
    size_t size;
    size_t room;
  };
  std::optional<Truncation> truncated;
  std::optional<Failure> failure;

 private:
  struct Slot {
    Slot() {}  // NOLINT(modernize-use-equals-default): that would zero all of it first.

    Transfer transfer;
    std::optional<ReduceOnArrival> on_arrival;
    bool receives = false;
  };
  // Room for a Slot that is made only when it is needed.
  union Room {
    Room() {}   // NOLINT(modernize-use-equals-default)
    ~Room() {}  // NOLINT(modernize-use-equals-default)
    Slot slot;
  };

  struct Device {
    cuda::Gpu& gpu;
    cache::MemoryType type;
    cuda::Ticket ready{};  // Of all transfers.
    std::vector<uintptr_t> blocks{};
    std::optional<std::array<Slot, 2>> copy{};  // Its send and its receive.
  };

  void give_device_memory_back();
  bool is_on_device(const Buffer& buffer) const {
    return device_ && buffer.size > 0 && device_->gpu.query(buffer.first_address()).device;
  }
  void fill(Slot& slot, int rank, const Buffer& buffer, int source);
  void start_receive(Slot& slot, const std::byte* left) PINION_NEEDS_LOCK;
  Slot& slot(size_t i) { return i < few_.size() ? few_[i].slot : (*more_[i - few_.size()]).slot; }
  Slot& add_slot(int rank, const Buffer& buffer, int source);
  Buffer unless_failed(const Buffer& out) const;
  void note_outcome(const Slot& ended);
  void note_size(int from, size_t size, size_t room);
  void end_round();

  Engine* const engine_ PINION_POINTS_TO_GUARDED;
  const Team& team_;
  Activity* const activity_;
  std::optional<FloatMode> float_mode_;  // Of an activity.
  std::unique_ptr<Device> device_;
  size_t started_ = 0;
  size_t ended_ = 0;
  size_t last_received_ = 0;
  uint64_t multicast_ = 0;
  std::vector<std::unique_ptr<Room>> more_;
  std::array<Room, kMostInGroup> few_;
};

}  // namespace pinion::transport::collectives
