// Under PINION_CHECK: what this rank's threads are waiting for, for the search for deadlocks.
#pragma once

#include "check/wait_graph.h"
#include "interpose/mpi/observe/buffer_uses.h"
#include "interpose/mpi/observe/checked_collectives.h"
#include "transport/fabric/bootstrap.h"

namespace pinion::mpi::PINION_ABI {

// One send, receive, probe or collective.
struct PendingOperation {
  // These give nothing if it is not known what the operation needs: on an intercommunicator, or
  // where it may wait for a GPU.
  static std::optional<PendingOperation> of_message(const MessageArguments& message, bool receives,
                                                    const Buffer& buffer);
  static std::optional<PendingOperation> of_collective(const BegunCollective& begun);

  check::Operation operation;
  Comm comm;
  int rank;  // In `comm`.
};

// Nothing if one of them is not known.
using PendingOperations = std::optional<std::vector<PendingOperation>>;

// Shows that the calling thread is in a call that waits for these.
class BlockedCall {
 public:
  BlockedCall(const ObservedCall& call, const check::Site& site, PendingOperations awaited);
  BlockedCall(const BlockedCall&) = delete;
  BlockedCall& operator=(const BlockedCall&) = delete;
  ~BlockedCall();

  // At the start of each call that is not nested. An error handler may have left the last by a
  // jump.
  static void forget_earlier();

 private:
  const bool is_shown_;
};

// MPI_Finalize waits for the other ranks only once the program's callbacks have run.
void prepare_wait_in_finalize(const check::Site& site, PendingOperations awaited);
void show_wait_in_finalize();

// For a send that goes on unwatched: a buffered one, or one whose request has been freed.
void note_loose_send(uint64_t bytes);

// Collective, on all ranks. `threads_before` are those that the process had before MPI_Init.
void watch_for_deadlocks(transport::Bootstrap& bootstrap, const std::vector<bool>& checking,
                         const std::set<pid_t>& threads_before);
void stop_watching_for_deadlocks();

}  // namespace pinion::mpi::PINION_ABI
