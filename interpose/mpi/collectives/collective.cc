#include "interpose/mpi/collectives/collective.h"

#include "interpose/mpi/collectives/topology.h"

namespace pinion::mpi::PINION_ABI {

CollectiveTask::CollectiveTask(Comm comm, const Communicator& communicator, int tag)
    : comm_(comm),
      context_(communicator.context),
      members_(communicator.members),
      hierarchy_(communicator.hierarchy),
      schedule(runtime->engine.unguarded(), process().pool,
               Collective::team_of(communicator, members_, tag, nullptr), nullptr) {}

void CollectiveTask::start() {
  Collective::count_call();
  schedule.start();
}

Outcome CollectiveTask::finish(Status* status) {
  set_status(status, kAnySource, kAnyTag, 0);
  return schedule.runner.failed() ? Collective::outcome_of(schedule.runner, comm_, context_)
                                  : Outcome{};
}

Outcome Collective::outcome_of(const algorithms::Runner& runner, Comm comm, uint64_t context) {
  Outcome outcome{.comm = comm, .context = context};
  outcome.note(runner.failure);
  if (runner.truncated && !runner.failure) {
    const auto [from, size, room] = *runner.truncated;
    outcome.message = {MessageFacts::Role::kReceive, from, MessageFacts::kNoTag, size, room};
    outcome.fail(kErrTruncate);
  }
  return outcome;
}

// Several may be under way at once, so each has a number. A persistent one keeps its number however
// many others come, and so those have a range of their own.
int Collective::next_tag() {
  constexpr uint32_t kRange = 1U << 29;
  uint32_t& made = call_.persistent ? communicator_->persistent_collectives
                                    : communicator_->nonblocking_collectives;
  return static_cast<int>((call_.persistent ? 2 : 1) * kRange + made++ % kRange);
}

// MPI allows only one collective call at a time on a communicator, so these two need no lock.
void Collective::arrange_ranks() const {
  std::vector<transport::Location> locations;
  locations.reserve(size());
  for (const transport::Peer member : communicator_->members)
    locations.push_back(runtime->fabric.location_of(member));
  communicator_->hierarchy = std::make_shared<algorithms::Hierarchy>(locations, rank());
  if (communicator_->hierarchy->within_node())
    communicator_->flags = std::make_unique<algorithms::Flags>();
}

const Neighbours& Collective::neighbours() const {
  if (!communicator_->neighbours) communicator_->neighbours = neighbours_in(comm_);
  return *communicator_->neighbours;
}

int Collective::hand_over(std::unique_ptr<CollectiveTask> task) const {
  Request& request = requests->create(call_.persistent ? Request::Lifetime::kPersistent
                                                       : Request::Lifetime::kOnce);
  request.address = {{communicator_->context}};
  request.task = std::move(task);
  if (!call_.persistent) request.start();
  *call_.request = request.handle;
  return kSuccess;
}

}  // namespace pinion::mpi::PINION_ABI
