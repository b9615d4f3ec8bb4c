// Marks how far the program's own work in a context has to get before a message may touch its
// buffer. Every call needs the context to be current.
//
// An event on the legacy default stream follows that stream and every blocking one. An event on a
// blocking stream of Pinion's own follows only the default stream.
#pragma once

#include "base/options.h"
#include "base/system.h"
#include "cuda/stream.h"

namespace pinion::cuda {

class ProgramOrder {
 public:
  ProgramOrder(const Api& api, Timeline& timeline, CudaOrder order)
      : stream(api, timeline), api_(api), order_(order) {}

  // Where work would follow the program's. Nothing while that has to wait.
  //
  // While a blocking stream captures a graph, any use of the legacy stream fails and spoils the
  // capture. Most captures are short. But the capturing thread may be waiting for this message, so
  // after a while only the default stream is followed.
  std::optional<CUstream> place() {
    constexpr auto kLongCapture = std::chrono::milliseconds(250);
    if (order_ == CudaOrder::kDefaultStream) return stream.handle;
    CUstreamCaptureStatus status{};
    if (api_.is_capturing(CU_STREAM_LEGACY, &status) != CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) {
      capture_seen_.reset();
      return CU_STREAM_LEGACY;
    }
    if (!capture_seen_) capture_seen_ = Clock::now();
    if (Clock::now() - *capture_seen_ < kLongCapture) return std::nullopt;
    passed_a_capture = true;
    return stream.handle;
  }

  void mark_if_possible() {
    if (!stream.has_unmarked_work()) return;
    if (const auto on = place()) stream.mark(*on);
  }

  Stream stream;  // Its handle is the blocking stream.
  bool passed_a_capture = false;

 private:
  const Api& api_;
  const CudaOrder order_;
  std::optional<Clock::time_point> capture_seen_;
};

}  // namespace pinion::cuda
