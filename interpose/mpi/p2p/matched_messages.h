// The messages that a matched probe has taken, by handle.
//
// As with requests, a handle is one of the native MPI's, so that Fortran can convert it: that of an
// empty message which the rank sent to itself. Handles are pooled. Calls take the engine's lock.
#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "base/engine_lock.h"
#include "base/pointer_map.h"
#include "interpose/mpi/native/native.h"
#include "transport/engine/transfer.h"

namespace pinion::mpi::PINION_ABI {

class MatchedMessages {
 public:
  struct Origin {
    Comm comm;
    uint64_t context;
  };

  MatchedMessages(EngineLock& lock, const Comm& private_comm, int own_rank)
      : lock_(lock), private_comm_(private_comm), own_rank_(own_rank) {}
  MatchedMessages(const MatchedMessages&) = delete;
  MatchedMessages& operator=(const MatchedMessages&) = delete;

  void free_spare_handles();

  MessageHandle add(Comm comm, transport::UnexpectedMessage::Owner message);

  // Nothing for a message of the native MPI's.
  std::optional<Origin> origin_of(MessageHandle handle);

  // For a handle that has an origin. It becomes null.
  transport::UnexpectedMessage::Owner take(MessageHandle& handle);

 private:
  struct Entry {
    MessageHandle handle;
    RequestHandle send;  // MPICH 4.0 reuses one that is freed before its message is received.
    Comm comm;
    transport::UnexpectedMessage::Owner message;
  };

  Entry new_entry();

  EngineLock& lock_;
  const Comm& private_comm_;
  const int own_rank_;
  std::deque<Entry> all_;
  PointerMap<Entry> by_handle_;
  std::vector<Entry*> spare_;
};

}  // namespace pinion::mpi::PINION_ABI
