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
    // A driver makes its caller wait when about a thousand pieces of work are queued.
    constexpr size_t kMostMarks = 256;
    if (stream.marks() >= kMostMarks && !stream.poll()) return std::nullopt;
    if (order_ == CudaOrder::kDefaultStream) return stream.handle;
    CUstreamCaptureStatus status{};
    if (api_.is_capturing(CU_STREAM_LEGACY, &status) != CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) {
      waited_ = {};
      return CU_STREAM_LEGACY;
    }
    const Clock::time_point now = Clock::now();
    waited_ += std::min(now - std::exchange(last_look_, now), kLongestStep);
    if (waited_ < kLongCapture) return std::nullopt;
    passed_a_capture = true;
    return stream.handle;
  }

  // Before `place`, for a new message. A capture that has not been watched may be another one.
  void begin_message() {
    if (waited_.count() > 0 && Clock::now() - last_look_ > kLongestStep) waited_ = {};
  }

  void mark_if_possible() {
    if (!stream.has_unmarked_work()) return;
    if (const auto on = place()) stream.mark(*on);
  }

  Stream stream;  // Its handle is the blocking stream.
  bool passed_a_capture = false;

 private:
  static constexpr Clock::duration kLongestStep = std::chrono::milliseconds(5);

  const Api& api_;
  const CudaOrder order_;
  Clock::duration waited_{};  // For the present capture.
  Clock::time_point last_look_;
};

}  // namespace pinion::cuda
