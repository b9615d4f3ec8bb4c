// A stream whose progress is polled. All work that is queued between two marks shares one event.
// Every call needs the stream's context to be current.
#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "cuda/api.h"
#include "cuda/ticket.h"

namespace pinion::cuda {

class Stream {
 public:
  Stream(const Api& api, Timeline& timeline) : api_(api), timeline_(timeline) {}

  // After work has been queued, with that result.
  Ticket note_work(CUresult result) {
    return {&timeline_, ++timeline_.queued,
            result == CUDA_SUCCESS ? nullptr : api_.name_of(result)};
  }

  // Keeps host memory that the next piece of work reads, until that is over.
  void keep(std::shared_ptr<void> memory) {
    kept_.emplace_back(timeline_.queued + 1, std::move(memory));
  }

  bool is_idle() const {
    return timeline_.reached.load(std::memory_order_relaxed) == timeline_.queued;
  }
  bool has_unmarked_work() const { return marked_ < timeline_.queued; }
  size_t marks() const { return marks_.size(); }

  // Records an event for that work. `on` must follow the streams of the earlier marks.
  void mark(CUstream on);
  // True if the timeline has moved.
  bool poll();

  // Ends all work as failed. It calls nothing, so the context may be gone.
  void fail(CUresult error);
  void release();

  CUstream handle = nullptr;

 private:
  struct Mark {
    uint64_t position;
    CUevent event;
  };

  void pass_marks(size_t count);

  const Api& api_;
  Timeline& timeline_;
  uint64_t marked_ = timeline_.queued;
  std::deque<Mark> marks_;
  std::vector<CUevent> spare_;
  std::deque<std::pair<uint64_t, std::shared_ptr<void>>> kept_;  // With its position.
};

}  // namespace pinion::cuda
