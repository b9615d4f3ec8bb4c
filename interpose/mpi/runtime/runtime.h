// What Pinion keeps from MPI_Init to MPI_Finalize.
#pragma once

#include <mutex>
#include <optional>

#include "cache/host_watcher.h"
#include "cache/memory_types.h"
#include "cache/release_collector.h"
#include "interpose/mpi/collectives/reductions.h"
#include "interpose/mpi/p2p/attached_buffers.h"
#include "interpose/mpi/p2p/matched_messages.h"
#include "interpose/mpi/requests/requests.h"
#include "interpose/mpi/runtime/communicators.h"
#include "interpose/mpi/runtime/datatypes.h"
#include "interpose/mpi/runtime/wait_policy.h"
#include "interpose/mpi/staging/epochs.h"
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
  bool knows(Comm comm) {
    const std::lock_guard guard(lock);
    return communicators.find(comm) != nullptr;
  }

  cache::MemoryType classify(uintptr_t address) {
    return is_surely_host(address) ? cache::MemoryType{} : classify_slowly(address);
  }

  // Asks no driver.
  bool is_surely_host(uintptr_t address) const {
    if (driver.absent()) return true;
    if (!memory_types.surely_host(address)) return false;
    if (driver.known()) counters.memtype_hits.add_shared();
    return true;
  }

  void add_communicator(Comm comm, uint64_t context, int own_rank,
                        std::vector<transport::Peer> members);

  // Drives the engine once. True if anything happened.
  bool poll() {
    const std::lock_guard guard(lock);
    return engine.progress();
  }

  bool is_flooded() const { return presence.has(transport::Presence::kFlooded); }

  // Takes what has arrived, within bounds.
  void catch_up() {
    constexpr int kMostPolls = 256;
    for (int polls = 0; polls < kMostPolls && poll() && !is_flooded();) ++polls;
  }

  // Whether a wait for the native MPI's requests had better stay in Pinion, which then tests them.
  bool must_keep_waits() const {
    return requests.awaits_deliveries() ||
           (showing_native_calls.load(std::memory_order_relaxed) && presence.has(UINT8_MAX));
  }

  // Fails what is pending on revoked communicators, at most once a millisecond. Needs the lock.
  void look_for_revocations(Clock::time_point now);
  void revoke(uint64_t context);

  // Frees what Pinion holds of the native MPI's, while that is still allowed. Calls keep working,
  // with `successor` in place of the private communicator.
  void release_native_objects(Comm successor = native.world);

  // A communicator of this rank alone, on which errors return. Made at the first call.
  Comm private_self();

  // One for the process, since a thread may be in a call while the runtime is replaced.
  static inline constinit EngineLock lock;

  Comm private_comm;
  const int rank;
  cuda::Driver& driver;
  const NativeSettings native_settings;
  const Model model;
  std::optional<cache::HostWatcher> watcher;  // For a lane that registers, or a CUDA driver.
  transport::Fabric fabric;
  transport::Presence& presence;
  const WaitPolicy wait_policy;
  transport::DeviceAccess devices;
  transport::Engine engine;
  cache::MemoryTypes memory_types;
  Communicators communicators;
  Datatypes datatypes;
  std::optional<Reductions> reductions;  // Wherever a communicator is known.
  Requests requests;
  MatchedMessages matched_messages;
  AttachedBuffers attached_buffers;
  Epochs epochs;
  PointerMap<cache::Region> registered_blocks;  // Under PINION_ALLOC_MEM=register, by address.
  Notes notes;
  // Last, so that they stop first.
  std::optional<cache::ReleaseCollector> release_collector;
  std::optional<transport::ProgressThreads> progress_threads;

 private:
  void add_predefined_communicators(int ranks);
  void settle_watcher();
  cache::MemoryType classify_slowly(uintptr_t address);

  Clock::time_point next_look_for_revocations_;
  std::once_flag made_private_self_;
  Comm private_self_ = native.no_comm;
};

// Null while MPI is not in use, and when Pinion is off: every call is then forwarded.
inline constinit Runtime* runtime = nullptr;

}  // namespace pinion::mpi::PINION_ABI
