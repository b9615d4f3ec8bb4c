// What all MPI calls share from MPI_Init to MPI_Finalize: the engine with its lanes, what is known
// about memory, and the program's communicators and datatypes.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "cache/memory_domain.h"
#include "cache/release_collector.h"
#include "interpose/mpi/runtime/communicators.h"
#include "interpose/mpi/runtime/datatypes.h"
#include "interpose/mpi/runtime/wait_policy.h"
#include "interpose/process.h"
#include "transport/engine/engine.h"
#include "transport/engine/progress_thread.h"
#include "transport/fabric/fabric.h"

namespace pinion::mpi::PINION_ABI {

struct Runtime {
  // A local one has no lane and never talks to another rank. It stages device buffers and counts,
  // for sessions and for a job that Pinion must leave to the native MPI.
  enum class Model { kWorld, kLocal };

  // Collective. `job_comm` is Pinion's alone. It has the ranks of MPI_COMM_WORLD, or for a local
  // runtime only this one.
  Runtime(transport::Bootstrap& bootstrap, Comm job_comm, Model kind);

  // Whether all members of `comm` are ranks of this job.
  bool knows(Comm comm) PINION_WITHOUT_LOCK {
    const EngineGuard guard;
    return communicators->find(comm) != nullptr;
  }

  cache::MemoryType classify(uintptr_t address) PINION_WITHOUT_LOCK {
    return is_surely_host(address) ? cache::MemoryType{} : classify_slowly(address);
  }

  // Asks no driver, and needs no lock.
  bool is_surely_host(uintptr_t address) const {
    if (driver.absent()) return true;
    if (!memory.unguarded().is_surely_host(address)) return false;
    if (driver.known()) counters.memtype_hits.add_shared();
    return true;
  }

  void add_communicator(Comm comm, uint64_t context, int own_rank,
                        std::vector<transport::Peer> members) PINION_WITHOUT_LOCK;

  // Drives the engine once. True if anything happened.
  bool poll() PINION_WITHOUT_LOCK {
    const EngineGuard guard;
    return engine->progress();
  }

  bool has_contests() const { return engine.unguarded().contests().any(); }
  bool is_flooded() const { return presence.has(transport::Presence::kFlooded); }

  // Takes what has arrived, within bounds.
  void catch_up(size_t more_polls = 0) PINION_WITHOUT_LOCK {
    constexpr size_t kMostPolls = 256;
    for (size_t polls = 0; polls < kMostPolls + more_polls && poll() && !is_flooded();) ++polls;
  }

  // If its message has arrived, waits until that is in the device buffer.
  void finish_delivery(const transport::Transfer& receive) PINION_WITHOUT_LOCK;

  // Now and then, fails what is pending on revoked communicators.
  void look_for_revocations(Clock::time_point now) PINION_NEEDS_LOCK;
  void revoke(uint64_t context) PINION_NEEDS_LOCK;

  // Frees what the runtime holds of the native MPI's, while that is still allowed. Calls keep
  // working, with `successor` in place of the private communicator.
  void release_native_objects(Comm successor) PINION_WITHOUT_LOCK;

  // A communicator of this rank alone, on which errors return. Made at the first call.
  Comm private_self() PINION_WITHOUT_LOCK;

  std::atomic<Comm> private_comm;  // MPI_Finalize replaces it under the threads of a session.
  const int rank;
  cuda::Driver& driver;
  const NativeSettings native_settings;
  const Model model;
  // The same on all ranks.
  struct CollectiveSettings {
    CollectiveScope scope;
    bool may_use_gpus;
  };
  const CollectiveSettings collectives;
  Guarded<cache::MemoryDomain> memory;
  transport::Fabric fabric;
  const bool has_native_routes;  // Some rank of the job is beyond this one's lanes.
  transport::Presence& presence;
  const WaitPolicy wait_policy;
  transport::DeviceAccess devices;
  Guarded<transport::Engine> engine;
  Guarded<Communicators> communicators;
  Datatypes datatypes;
  Notes notes;
  // The threads come last, so that they stop first.
  std::optional<cache::ReleaseCollector> release_collector;
  std::optional<transport::ProgressThreads> progress_threads;

 private:
  void add_predefined_communicators(int ranks);
  void start_caches();
  cache::MemoryType classify_slowly(uintptr_t address) PINION_WITHOUT_LOCK;

  Clock::time_point next_look_for_revocations_ PINION_GUARDED;
  std::once_flag made_private_self_;
  Comm private_self_ = native.no_comm;
};

// Atomic, because MPI_Init and MPI_Finalize replace the runtime while other threads may be in the
// calls of a session.
class CurrentRuntime {
 public:
  operator Runtime*() const { return pointer_.load(std::memory_order_acquire); }
  Runtime* operator->() const { return *this; }

  // Returns the previous one.
  Runtime* replace(Runtime* next) { return pointer_.exchange(next); }

 private:
  std::atomic<Runtime*> pointer_{nullptr};
};

// Null while MPI is not in use, and when Pinion is off: every call is then forwarded.
inline constinit CurrentRuntime runtime;

}  // namespace pinion::mpi::PINION_ABI
