// Work of several transfers that the engine resumes whenever one of them has finished, on whichever
// thread drives it. Needs the engine's lock.
#pragma once

#include <utility>
#include <vector>

namespace pinion::transport {

class Activity {
 public:
  using Queue = std::vector<Activity*>;

  explicit Activity(Queue& ready) : ready_(ready) {}
  Activity(const Activity&) = delete;
  Activity& operator=(const Activity&) = delete;
  virtual ~Activity() = default;

  // One of its transfers is about to be finished.
  void wake() {
    if (!std::exchange(awake_, true)) ready_.push_back(this);
  }

  // Its owner may destroy it as soon as `conclude` has been called.
  void resume() {
    awake_ = true;
    const bool over = advance();
    awake_ = false;
    if (over) conclude();
  }

 private:
  // Goes as far as it can without waiting. True if that was the end.
  virtual bool advance() = 0;
  virtual void conclude() = 0;

  Queue& ready_;
  bool awake_ = false;  // In the queue, or advancing.
};

}  // namespace pinion::transport
