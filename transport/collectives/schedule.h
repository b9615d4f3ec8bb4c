// The steps of one collective on this rank, in rounds. An algorithm is a function that names them.
//
// For a nonblocking or persistent collective they are recorded, and the engine takes them. For a
// blocking one the caller takes each as it is named. That is the same algorithm, with nothing to
// allocate, and it keeps a user's operation on the user's thread and outside the engine's lock.
#pragma once

#include "transport/collectives/runner.h"

namespace pinion::transport::collectives {

// The wait for another rank's flag.
struct FlagWait {
  // True also if that rank is lost, or the communicator revoked.
  bool done() PINION_WITHOUT_LOCK {
    constexpr unsigned kPollsPerCheck = 64;
    return flags.is_raised(flag) || (++polls % kPollsPerCheck == 0 && has_failed());
  }
  bool has_failed() PINION_WITHOUT_LOCK;

  Runner& runner;
  const Flags& flags;
  const Flag& flag;
  int from;
  unsigned polls = 0;
};

// These drive the engine until their argument is done.
struct Driver {
  void (*wait_for_transfer)(const Transfer&);
  void (*wait_for_flag)(FlagWait&);
};

class Schedule final : private Activity {
 public:
  // Without `driver`, the steps are recorded. What `ranks` points to must outlive the schedule.
  Schedule(Engine& engine, cache::Pool& pool, const Team& ranks, const Driver* driver)
      : Activity(engine.ready_activities()),
        team(ranks),
        runner(engine, team, driver ? nullptr : this),
        pool_(pool),
        driver_(driver) {}
  ~Schedule() override {
    for (void* block : blocks_) pool_.deallocate(block);
  }

  // Transfers, as in Runner. They all go at once, and `wait` ends their round.
  void send(int to, const Buffer& out, Fanout fanout = Fanout::kAlone) PINION_WITHOUT_LOCK;
  void pass_on(int to, const Buffer& buffer, Fanout fanout) PINION_WITHOUT_LOCK;
  void receive(int from, const Buffer& in) PINION_WITHOUT_LOCK;
  void wait() PINION_WITHOUT_LOCK;
  // One round.
  void exchange(int to, const Buffer& out, int from, const Buffer& in) PINION_WITHOUT_LOCK {
    send(to, out);
    receive(from, in);
    wait();
  }

  // A send to all `readers` and its receive, by a flag if the team's are in use. A rank raises at
  // most one flag in each direction. `wait` ends their round.
  void raise_flag(FlagSet::Direction direction, std::span<const int> readers, const Buffer& out)
      PINION_WITHOUT_LOCK;
  void read_flag(FlagSet::Direction direction, int from, const Buffer& in) PINION_WITHOUT_LOCK;

  // Waits until to = left op message, but not for the rest of the round. `spare` is from
  // `spare_operand`.
  void receive_and_reduce(int from, uintptr_t to, uintptr_t left, size_t count, uintptr_t spare)
      PINION_WITHOUT_LOCK;

  // Local steps. They do not wait for the transfers of their round.
  void copy(const Buffer& out, const Buffer& in) PINION_WITHOUT_LOCK;
  void pack(const Buffer& buffer, Part part, std::byte* packed) PINION_WITHOUT_LOCK;
  void unpack(const Buffer& buffer, Part part, const std::byte* packed) PINION_WITHOUT_LOCK;
  void reduce(uintptr_t to, uintptr_t left, uintptr_t right, size_t count) PINION_WITHOUT_LOCK;

  // Must come last: `name_steps(Part)` for each part of [0, whole) in turn. The steps of a long
  // one are named only when they are due, so `name_steps` must hold no reference to a local, and
  // must ask for no room.
  template <class NameSteps>
  void in_parts(size_t whole, size_t part, NameSteps name_steps) {
    if (driver_ || whole <= part) {
      for (Part rest{0, whole}; rest.size > 0;) name_steps(rest.take(part));
    } else {
      parts_ = std::make_unique<Parts>(Parts{name_steps, whole, part});
      fixed_steps_ = steps_.size();
    }
  }

  // Room that lasts as long as the schedule: for bytes, and for an array of the reducer's elements.
  // It is on the device if the runner uses one.
  std::byte* room(size_t size);
  uintptr_t operand(size_t count);
  // The same, if `receive_and_reduce` needs any.
  uintptr_t spare_operand(size_t count) { return reducer().vectorized ? 0 : operand(count); }

  const Reducer& reducer() const { return *runner.reducer; }

  // For a recorded one. It may be started again once it is done.
  void start() PINION_WITHOUT_LOCK;
  bool done() const { return done_.load(std::memory_order_acquire); }

  const Team team;
  Runner runner;  // It has the outcome.

 private:
  struct Step {
    enum Kind : uint8_t {
      kSend,
      kPassOn,
      kReceive,
      kWait,
      kWaitForLatest,
      kCopy,
      kPack,
      kUnpack,
      kReduce,
      kWithDevice,  // A copy, or with `left` a reduction.
    };

    Kind kind;
    int rank = 0;
    Buffer buffer{};
    Buffer other{};       // The target of a copy, or the packed bytes.
    size_t position = 0;  // Of those bytes.
    uintptr_t left = 0;
    Fanout fanout = Fanout::kAlone;
  };
  struct Parts {
    std::function<void(Part)> name_steps;
    size_t whole;
    size_t part;
  };

  bool uses_flags() const { return team.flags && team.flags->in_use(); }
  void wait_for_latest() PINION_WITHOUT_LOCK;
  void record(Step&& step);
  void copy_with_device(Step&& step) PINION_WITHOUT_LOCK;
  void take(const Step& step) PINION_NEEDS_LOCK;
  bool advance() override;
  void conclude() override { done_.store(true, std::memory_order_release); }

  cache::Pool& pool_;
  const Driver* const driver_;
  std::vector<Step> steps_;
  size_t next_step_ = 0;
  std::unique_ptr<Parts> parts_;
  size_t fixed_steps_ = 0;  // Those before the parts.
  Part parts_left_{};
  std::atomic<bool> done_{false};
  std::vector<void*> blocks_;
  size_t small_room_used_ = 0;
  alignas(std::max_align_t) std::array<std::byte, 512> small_room_;
};

}  // namespace pinion::transport::collectives
