// What Pinion keeps from MPI_Init to MPI_Finalize.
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

  // Frees what Pinion holds of the host's, while that is still allowed. Calls keep working.
  void release_host_objects();

  // Lets the host MPI advance.
  void give_host_a_turn() const;

  Comm private_comm;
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
};

// Null outside MPI_Init and MPI_Finalize, and when Pinion is off: every call is then forwarded.
inline constinit Runtime* runtime = nullptr;

}  // namespace pinion::mpi::PINION_ABI
