// The messages that a matched probe has taken, by handle.
//
// As with requests, a handle is one of the native MPI's, so that Fortran can convert it: that of an
// empty message which the rank sent to itself. Some are kept for reuse.
#pragma once

#include <optional>
#include <vector>

#include "base/engine_lock.h"
#include "base/immortal.h"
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

  MatchedMessages() = default;
  MatchedMessages(const MatchedMessages&) = delete;
  MatchedMessages& operator=(const MatchedMessages&) = delete;
  ~MatchedMessages() {
    by_handle_.for_each([](Entry* entry) { delete entry; });
  }

  void free_spare_handles() PINION_WITHOUT_LOCK;

  MessageHandle add(Comm comm, transport::UnexpectedMessage::Owner message) PINION_WITHOUT_LOCK;

  // Nothing for a message of the native MPI's.
  std::optional<Origin> origin_of(MessageHandle handle) PINION_WITHOUT_LOCK;

  // For a handle that has an origin. It becomes null.
  transport::UnexpectedMessage::Owner take(MessageHandle& handle) PINION_WITHOUT_LOCK;

 private:
  struct Entry {
    MessageHandle handle;
    RequestHandle send;  // Kept, or MPICH 4.0 would reuse it while the message is pending.
    Comm comm;
    transport::UnexpectedMessage::Owner message;
  };

  static constexpr size_t kMostSpares = 1024;

  static Entry* new_entry();
  void destroy(Entry* entry) PINION_WITHOUT_LOCK;

  PointerMap<Entry> by_handle_ PINION_GUARDED;  // It owns them.
  std::vector<Entry*> spare_ PINION_GUARDED;
};

inline constinit Immortal<MatchedMessages> matched_messages;

}  // namespace pinion::mpi::PINION_ABI
