// What Pinion keeps from MPI_Init to MPI_Finalize, and how a rank waits.
#pragma once

#include <mutex>
#include <optional>

#include "cache/host_watcher.h"
#include "cache/memory_types.h"
#include "interpose/mpi/logic/communicators.h"
#include "interpose/mpi/logic/datatypes.h"
#include "interpose/mpi/logic/matched_messages.h"
#include "interpose/mpi/logic/requests.h"
#include "transport/engine.h"
#include "transport/fabric.h"
#include "transport/progress_thread.h"

namespace pinion::mpi::PINION_ABI {

struct Runtime {
  // Collective. `job_comm` has the ranks of MPI_COMM_WORLD, and is Pinion's alone.
  Runtime(transport::Exchange& exchange, Comm job_comm);

  void add_communicator(Comm comm, uint64_t context, int own_rank,
                        std::vector<transport::Peer> members);

  // Drives the engine once. True if anything happened.
  bool poll() {
    const std::lock_guard guard(lock);
    return engine.progress();
  }

  // Whether Pinion has work that a wait inside the host would hold up.
  bool busy() {
    const std::lock_guard guard(lock);
    return engine.busy() || requests.awaits_deliveries();
  }

  // What a rank does after its `idle_polls`th poll in a row that found nothing.
  void rest(unsigned idle_polls) const {
    if (crowded || idle_polls % kPollsPerHostTurn == 0) let_others_run(idle_polls);
  }

  // A turn of the host's costs about as much as ten polls, and a message that comes meanwhile
  // waits.
  static constexpr unsigned kPollsPerHostTurn = 256;

  const Comm private_comm;
  const int rank;
  const int largest_tag;
  transport::EngineLock lock;
  std::optional<cache::HostWatcher> watcher;
  transport::Fabric fabric;
  const bool crowded;
  transport::Engine engine;
  cache::MemoryTypes memory_types;
  Communicators communicators;
  Datatypes datatypes;
  Requests requests;
  MatchedMessages matched_messages;
  PointerMap<cache::Region> registered_blocks;  // Under PINION_ALLOC_MEM=register, by address.
  Notes notes;
  std::optional<transport::ProgressThread> progress_thread;  // Last, so that it stops first.

 private:
  void let_others_run(unsigned idle_polls) const;
};

// Null outside MPI_Init and MPI_Finalize, and when Pinion is off: every call is then forwarded.
inline constinit Runtime* runtime = nullptr;

// Passes on a call that may complete a receive.
template <Call call, class... Parameters>
int forward_receive(Parameters... arguments) {
  const int error = forward<call>(arguments...);
  if (runtime) runtime->requests.deliver_abandoned();
  return error;
}

// Drives the engine and the host until `done()`, which is called without the engine's lock.
template <class Condition>
void wait_until(Condition done) {
  for (unsigned idle_polls = 0; !done();) {
    if (runtime == nullptr) continue;
    if (runtime->poll()) {
      idle_polls = 0;
    } else {
      runtime->rest(++idle_polls);
    }
  }
  if (runtime) runtime->requests.deliver_abandoned();
}

// The same for a call that must not wait: goes on only while that achieves something.
template <class Condition>
bool poll_for(Condition done) {
  // A test stands for more time than a poll does: the program works between two of them.
  constexpr unsigned kPollsPerTest = Runtime::kPollsPerHostTurn / 16;
  constexpr int kMostPolls = 64;
  static constinit thread_local unsigned idle_polls = 0;
  if (runtime == nullptr) return done();
  for (int polls = 0; !done(); ++polls) {
    if (polls == kMostPolls) return false;
    if (runtime->poll()) continue;
    idle_polls += kPollsPerTest;
    runtime->rest(idle_polls);
    return false;
  }
  idle_polls = 0;
  runtime->requests.deliver_abandoned();
  return true;
}

}  // namespace pinion::mpi::PINION_ABI
