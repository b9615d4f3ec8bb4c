// Tells whether some work on a GPU is over. Looking at it makes no call of the driver's.
#pragma once

#include <atomic>
#include <optional>

#include "base/result.h"

namespace pinion::cuda {

// How far a stream has got, counted in pieces of work. It outlives the stream and its context.
struct Timeline {
  uint64_t queued = 0;
  std::atomic<uint64_t> reached{0};
  // The work after the first of these and up to the second has failed. They are set before
  // `reached`.
  std::atomic<uint64_t> failed_after{0};
  std::atomic<uint64_t> failed_until{0};
  std::atomic<const char*> error{nullptr};
};

// An empty one is done.
struct Ticket {
  bool done() const {
    return timeline == nullptr || timeline->reached.load(std::memory_order_acquire) >= position;
  }

  // Final once it is done. Part of work that the driver has refused may still be running until
  // then.
  std::optional<Failure> failure() const {
    const bool failed = timeline != nullptr && timeline->failed_after < position &&
                        position <= timeline->failed_until;
    const char* error = failed && refusal == nullptr ? timeline->error.load() : refusal;
    if (error == nullptr) return std::nullopt;
    return Failure{std::string("a copy or a kernel on the GPU failed with ") + error};
  }

  const Timeline* timeline = nullptr;
  uint64_t position = 0;
  const char* refusal = nullptr;  // The name of the driver's error.
};

}  // namespace pinion::cuda
