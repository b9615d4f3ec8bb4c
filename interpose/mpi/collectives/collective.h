// One call of a collective, on a communicator whose collectives may be Pinion's.
#pragma once

#include "interpose/mpi/native/quirks.h"
#include "interpose/mpi/requests/wait.h"
#include "transport/collectives/collectives.h"

namespace pinion::mpi::PINION_ABI {

namespace algorithms = transport::collectives;
using algorithms::Schedule;

struct CollectiveCall {
  bool blocks() const { return call == blocking; }

  Call call;
  Call blocking;  // Its blocking form, with counts as wide.
  bool persistent = false;
  RequestHandle* request = nullptr;
  const cache::MemoryType* device = nullptr;  // If some of its buffers are on that device.
};

// A nonblocking or persistent one.
class CollectiveTask final : public Task {
 public:
  CollectiveTask(Comm comm, const Communicator& communicator, int tag);

  void start() override;
  bool failed() const override { return false; }
  bool done() override { return schedule.done(); }
  Outcome finish(Status* status) override;

 private:
  const Comm comm_;
  const uint64_t context_;
  // The program may free the communicator.
  const std::vector<transport::Peer> members_;
  const std::shared_ptr<const algorithms::Hierarchy> hierarchy_;

 public:
  Schedule schedule;
};

class Collective {
 public:
  // The tag of a blocking collective's messages. So if a rank skips one, as after a bad argument,
  // the messages that were sent to it cannot match those of another kind.
  enum Kind : uint8_t {
    kBarrier,
    kBroadcast,
    kReduce,
    kAllreduce,
    kAllgather,
    kAlltoall,
    kGather,
    kScatter,
    kReduceScatter,
    kScan,
    kNeighbours,
  };

  Collective(const CollectiveCall& call, Comm comm, Kind kind) PINION_WITHOUT_LOCK : call_(call),
                                                                                     comm_(comm),
                                                                                     tag_(kind) {
    if (runtime == nullptr) return;
    const EngineGuard guard;
    communicator_ = runtime->communicators->find_carried(comm);
    if (communicator_ && !communicator_->runs_collectives) communicator_ = nullptr;
    if (communicator_ && !call.blocks()) tag_ = next_tag();
  }

  bool is_ours() const { return communicator_ && (call_.blocks() || call_.request); }
  int rank() const { return communicator_->rank; }
  int size() const { return communicator_->members.size(); }
  bool has_rank(int other) const { return communicator_->has_rank(other); }
  const Neighbours& neighbours() const;

  // For a call whose two buffers are the same: whether the native MPI refuses such a one.
  bool native_refuses_alias(auto... all_but_the_communicator) const {
    return native_refuses(call_.blocking, runtime->private_self(), all_but_the_communicator...);
  }

  // Performs `algorithm(Schedule&)`, or makes its request. Returns the call's result.
  template <class Algorithm>
  int run(Algorithm algorithm) const {
    if (!communicator_->hierarchy) [[unlikely]]
      arrange_ranks();
    if (!call_.blocks()) {
      auto task = std::make_unique<CollectiveTask>(comm_, *communicator_, tag_);
      choose_device(task->schedule);
      algorithm(task->schedule);
      return hand_over(std::move(task));
    }
    count_call();
    Schedule schedule(
        runtime->engine.unguarded(), process().pool,
        team_of(*communicator_, communicator_->members, tag_, communicator_->flags.get()),
        &kDriver);
    choose_device(schedule);
    algorithm(schedule);
    after_completion();
    if (!schedule.runner.failed()) return kSuccess;
    return outcome_of(schedule.runner, comm_, communicator_->context).raise(call_.call);
  }

  static algorithms::Team team_of(const Communicator& communicator,
                                  const std::vector<transport::Peer>& members, int tag,
                                  algorithms::Flags* flags) {
    return {algorithms::Team::context_for(communicator.context),
            tag,
            members.data(),
            static_cast<int>(members.size()),
            communicator.rank,
            communicator.hierarchy.get(),
            flags,
            runtime->collectives.may_use_gpus};
  }
  static Outcome outcome_of(const algorithms::Runner& runner, Comm comm, uint64_t context);
  static void count_call() {
    engine_lock.is_biased() ? counters.collectives.add() : counters.collectives.add_shared();
  }

 private:
  template <class Awaited>
  static void wait_for(Awaited& awaited) {
    drive_until([&] { return awaited.done(); });
  }
  static constexpr algorithms::Driver kDriver{wait_for, wait_for};

  void choose_device(Schedule& schedule) const {
    if (call_.device) [[unlikely]]
      schedule.runner.use_device(*runtime->driver.known(), *call_.device);
  }
  void arrange_ranks() const;
  int next_tag() PINION_NEEDS_LOCK;
  int hand_over(std::unique_ptr<CollectiveTask> task) const;

  const CollectiveCall& call_;
  const Comm comm_;
  int tag_;
  Communicator* communicator_ = nullptr;
};

}  // namespace pinion::mpi::PINION_ABI
