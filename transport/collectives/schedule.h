// The steps of one collective on this rank, in rounds. An algorithm is a function that names them.
//
// For a nonblocking or persistent collective they are recorded, and the engine takes them. For a
// blocking one the caller takes each as it is named. That is the same algorithm, with nothing to
// allocate, and it keeps a user's operation on the user's thread and outside the engine's lock.
#pragma once

#include "transport/collectives/runner.h"

namespace pinion::transport::collectives {

class Schedule final : private Activity {
 public:
  // Drives the engine until the transfer is done.
  using Wait = void(const Transfer&);

  // Without `driver`, the steps are recorded. `ranks.members` must outlive the schedule.
  Schedule(Engine& engine, cache::Pool& pool, const Team& ranks, Wait* driver)
      : Activity(engine.ready_activities()),
        team(ranks),
        runner(engine, team, driver ? nullptr : this),
        pool_(pool),
        wait_(driver) {}
  ~Schedule() override {
    for (void* block : blocks_) pool_.deallocate(block);
  }

  // Transfers, as in Runner. They all go at once, and `wait` ends their round.
  void send(int to, const Buffer& out) PINION_WITHOUT_LOCK;
  void pass_on(int to, const Buffer& buffer) PINION_WITHOUT_LOCK;
  void receive(int from, const Buffer& in) PINION_WITHOUT_LOCK;
  void wait() PINION_WITHOUT_LOCK;
  // One round.
  void exchange(int to, const Buffer& out, int from, const Buffer& in) PINION_WITHOUT_LOCK {
    send(to, out);
    receive(from, in);
    wait();
  }

  // Ends the round with to = left op message. `spare` is from `spare_operand`.
  void receive_and_reduce(int from, uintptr_t to, uintptr_t left, size_t count, uintptr_t spare)
      PINION_WITHOUT_LOCK;

  // Local steps. They do not wait for the transfers of their round.
  void copy(const Buffer& out, const Buffer& in);
  void pack(const Buffer& buffer, Part part, std::byte* packed);
  void unpack(const Buffer& buffer, Part part, const std::byte* packed);
  void reduce(uintptr_t to, uintptr_t left, uintptr_t right, size_t count);

  // Must come last: `name_steps(Part)` for each part of [0, whole) in turn. The steps of a long
  // one are named only when they are due, so `name_steps` must hold no reference to a local, and
  // must ask for no room.
  template <class NameSteps>
  void in_parts(size_t whole, size_t part, NameSteps name_steps) {
    if (wait_ || whole <= part) {
      for (Part rest{0, whole}; rest.size > 0;) name_steps(rest.take(part));
    } else {
      parts_ = std::make_unique<Parts>(Parts{name_steps, whole, part});
      fixed_steps_ = steps_.size();
    }
  }

  // Room that lasts as long as the schedule: for bytes, and for an array of the reducer's elements.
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
    enum Kind : uint8_t { kSend, kPassOn, kReceive, kWait, kCopy, kPack, kUnpack, kReduce };

    Kind kind;
    int rank = 0;
    Buffer buffer{};
    Buffer other{};       // The target of a copy, or the packed bytes.
    size_t position = 0;  // Of those bytes.
    uintptr_t left = 0;
  };
  struct Parts {
    std::function<void(Part)> name_steps;
    size_t whole;
    size_t part;
  };

  void record(Step&& step);
  void take(const Step& step) PINION_NEEDS_LOCK;
  bool advance() override;
  void conclude() override { done_.store(true, std::memory_order_release); }

  cache::Pool& pool_;
  Wait* const wait_;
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
