#include "cuda/stream.h"

namespace pinion::cuda {

void Stream::mark(CUstream on) {
  CUresult result = CUDA_SUCCESS;
  if (spare_.empty()) {
    CUevent event = nullptr;
    result = api_.create_event(&event, CU_EVENT_DISABLE_TIMING);
    if (result == CUDA_SUCCESS) spare_.push_back(event);
  }
  if (result == CUDA_SUCCESS) result = api_.record_event(spare_.back(), on);
  if (result != CUDA_SUCCESS) {
    // The callers will reuse the memory of failed work, so none of it may still be running.
    api_.synchronize_stream(handle);
    return fail(result);
  }
  marks_.push_back({marked_ = timeline_.queued, spare_.back()});
  spare_.pop_back();
}

void Stream::pass_marks(size_t count) {
  for (; count > 0; --count, marks_.pop_front()) {
    spare_.push_back(marks_.front().event);
    timeline_.reached.store(marks_.front().position, std::memory_order_release);
  }
  while (!kept_.empty() && kept_.front().first <= timeline_.reached) kept_.pop_front();
}

// The newest mark answers for all, if it has been reached. So a poll makes at most two calls.
bool Stream::poll() {
  if (marks_.empty()) return false;
  size_t reached = marks_.size();
  CUresult result = api_.query_event(marks_.back().event);
  if (result == CUDA_ERROR_NOT_READY && reached > 1) {
    reached = 1;
    result = api_.query_event(marks_.front().event);
  }
  if (result == CUDA_ERROR_NOT_READY) return false;
  result == CUDA_SUCCESS ? pass_marks(reached) : fail(result);
  return true;
}

void Stream::fail(CUresult error) {
  if (is_idle()) return;
  // Tickets of the previous failure may not have been looked at yet.
  if (timeline_.failed_until != timeline_.reached)
    timeline_.failed_after = timeline_.reached.load();
  timeline_.failed_until = marked_ = timeline_.queued;
  timeline_.error = api_.name_of(error);
  pass_marks(marks_.size());
  timeline_.reached.store(timeline_.queued, std::memory_order_release);
}

void Stream::release() {
  fail(CUDA_ERROR_DEINITIALIZED);
  for (CUevent event : std::exchange(spare_, {})) api_.destroy_event(event);
  if (handle) api_.destroy_stream(std::exchange(handle, nullptr));
}

}  // namespace pinion::cuda
