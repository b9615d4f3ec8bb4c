// How full the buffers are that the program has attached for buffered sends.
//
// Pinion's copies lie in the pool and not in those buffers. This account exists so that a send
// which cannot fit is an error, as on the native MPI. It errs towards success: it counts no
// overhead, and nothing that a native MPI might send at once. Needs the engine's lock.
#pragma once

#include <map>
#include <memory>

#include "interpose/mpi/abi/abi.h"
#include "transport/lane.h"

namespace pinion::mpi::PINION_ABI {

struct AttachedBuffer {
  static constexpr size_t kLargestUncounted = transport::kMostEagerBytes;

  // A share of the buffer, for as long as its message is on its way.
  using Claim = std::shared_ptr<const size_t>;

  // Null if there is no room now.
  Claim claim(size_t bytes) {
    std::erase_if(claims, [](const auto& earlier) { return earlier.expired(); });
    size_t wanted = bytes;
    for (const auto& earlier : claims) {
      if (const Claim held = earlier.lock()) wanted += *held;
    }
    if (wanted > static_cast<size_t>(size)) return nullptr;
    Claim granted = std::make_shared<const size_t>(bytes);
    claims.push_back(granted);
    return granted;
  }

  bool is_automatic() const { return address_of(start) == kAutomaticBuffer; }

  void* start;
  long long size;
  std::vector<std::weak_ptr<const size_t>> claims{};
};

struct AttachedBuffers {
  // The process's is under this key, a communicator's under its handle's.
  static constexpr uint64_t kProcess = 0;

  AttachedBuffer* find(uint64_t key) {
    const auto found = by_key.find(key);
    return found == by_key.end() ? nullptr : &found->second;
  }

  AttachedBuffer* serving(Comm comm) {
    AttachedBuffer* own = find(key_of(comm));
    return own ? own : find(kProcess);
  }

  std::map<uint64_t, AttachedBuffer> by_key;
  // For the standard-mode sends that the native MPI would have copied into a buffer of its own.
  AttachedBuffer for_absent_receivers{nullptr, 2 * kMiB};
};

}  // namespace pinion::mpi::PINION_ABI
