// What Pinion keeps from MPI_Init to MPI_Finalize.
#pragma once

#include <mutex>
#include <optional>

#include "cache/host_watcher.h"
#include "cache/memory_types.h"
#include "interpose/mpi/logic/attached_buffers.h"
#include "interpose/mpi/logic/communicators.h"
#include "interpose/mpi/logic/datatypes.h"
#include "interpose/mpi/logic/epochs.h"
#include "interpose/mpi/logic/matched_messages.h"
#include "interpose/mpi/logic/reductions.h"
#include "interpose/mpi/logic/requests.h"
#include "interpose/mpi/process.h"
#include "transport/engine.h"
#include "transport/fabric.h"
#include "transport/progress_thread.h"

namespace pinion::mpi::PINION_ABI {

struct Runtime {
  static constexpr int kUnusedTag = 2;  // On the private communicator.

  enum class Model { kWorld, kSessions };

  // Collective. `job_comm` is Pinion's alone. It has the ranks of MPI_COMM_WORLD, or for sessions,
  // which are all forwarded, only this one.
  Runtime(transport::Exchange& exchange, Comm job_comm, Model kind);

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
  bool poll(transport::Waiting waiting = transport::Waiting::kPolling) {
    const std::lock_guard guard(lock);
    return engine.progress(waiting);
  }

  // Takes what has arrived, within bounds.
  void catch_up() {
    constexpr int kMostPolls = 256;
    for (int polls = 0; polls < kMostPolls && poll();) ++polls;
  }

  // Whether Pinion has work that a wait inside the host would hold up.
  bool busy() {
    const std::lock_guard guard(lock);
    return engine.busy() || requests.awaits_deliveries();
  }

  // Frees what Pinion holds of the host's, while that is still allowed. Calls keep working.
  void release_host_objects();

  // A communicator of this rank alone, on which errors return. Made at the first call.
  Comm private_self();

  // Lets the host MPI advance.
  void give_host_a_turn() const;

  Comm private_comm;
  const int rank;
  const bool threaded;  // Several threads may be in MPI at once.
  cuda::Driver& driver;
  transport::EngineLock lock;
  const Model model;
  std::optional<cache::HostWatcher> watcher;  // For a lane that registers, or a CUDA driver.
  transport::Fabric fabric;
  const bool crowded;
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
  std::optional<transport::ProgressThread> progress_thread;  // Last, so that it stops first.

 private:
  void add_predefined_communicators(int ranks);
  void settle_watcher();
  cache::MemoryType classify_slowly(uintptr_t address);

  std::once_flag made_private_self_;
  Comm private_self_ = host.no_comm;
};

// Null while MPI is not in use, and when Pinion is off: every call is then forwarded.
inline constinit Runtime* runtime = nullptr;

}  // namespace pinion::mpi::PINION_ABI
