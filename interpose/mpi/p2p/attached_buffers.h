// How full the buffers are that the program has attached for buffered sends.
//
// Pinion's copies lie in the pool and not in those buffers. This account exists so that a send
// which cannot fit is an error, as on the native MPI. It errs towards success: it counts no
// overhead, and nothing that a native MPI might send at once.
#pragma once

#include <atomic>
#include <map>
#include <memory>

#include "base/engine_lock.h"
#include "base/immortal.h"
#include "interpose/mpi/abi/abi.h"
#include "transport/lane.h"

namespace pinion::mpi::PINION_ABI {

struct AttachedBuffer {
  static constexpr size_t kLargestUncounted = transport::kMostEagerBytes;

  // A share of the buffer, for as long as its message is on its way. Dropping it needs no lock.
  using Claim = std::shared_ptr<void>;

  // Null if there is no room now.
  Claim claim(size_t bytes) {
    if (*claimed + bytes > static_cast<size_t>(size)) return nullptr;
    *claimed += bytes;
    return {claimed.get(), [account = claimed, bytes](void*) { *account -= bytes; }};
  }

  // Forgets the present claims.
  void flush() { claimed = std::make_shared<std::atomic<size_t>>(0); }

  bool is_empty() const { return *claimed == 0; }
  bool is_automatic() const { return address_of(start) == kAutomaticBuffer; }

  void* start;
  long long size;
  std::shared_ptr<std::atomic<size_t>> claimed = std::make_shared<std::atomic<size_t>>(0);
};

class AttachedBuffers {
 public:
  // The process's buffer is under this key, and a communicator's under that of its handle.
  static constexpr uint64_t kProcess = 0;

  void attach(uint64_t key, void* start, long long size) PINION_NEEDS_LOCK {
    by_key_.insert_or_assign(key, AttachedBuffer{start, size});
  }

  // Returns where it lay, and its size.
  std::pair<void*, long long> detach(uint64_t key) PINION_NEEDS_LOCK {
    const auto entry = by_key_.extract(key);
    if (!entry) return {};
    return {entry.mapped().start, entry.mapped().size};
  }

  AttachedBuffer* find(uint64_t key) PINION_NEEDS_LOCK {
    const auto found = by_key_.find(key);
    return found == by_key_.end() ? nullptr : &found->second;
  }

  AttachedBuffer* serving(Comm comm) PINION_NEEDS_LOCK {
    AttachedBuffer* own = find(key_of(comm));
    return own ? own : find(kProcess);
  }

  // For the standard-mode sends that the native MPI would have copied into a buffer of its own.
  AttachedBuffer& for_absent_receivers() PINION_NEEDS_LOCK { return for_absent_receivers_; }

 private:
  std::map<uint64_t, AttachedBuffer> by_key_ PINION_GUARDED;
  AttachedBuffer for_absent_receivers_{nullptr, 2 * kMiB};
};

inline constinit Immortal<AttachedBuffers> attached_buffers;

}  // namespace pinion::mpi::PINION_ABI
