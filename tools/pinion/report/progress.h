// A percentage on stderr, if that is a terminal. It leaves no trace.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>

namespace pinion::report {

class Progress {
 public:
  Progress(const char* task, uint64_t total)
      : task_(task), total_(total), visible_(total > 0 && isatty(STDERR_FILENO) != 0) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() {
    if (width_ > 0) fprintf(stderr, "\r%*s\r", width_, "");
  }

  void advance(uint64_t amount) {
    if (!visible_) return;
    done_ += amount;
    const int percent = static_cast<int>(std::min(100.0, 100.0 * done_ / total_));
    if (percent != percent_) width_ = fprintf(stderr, "\rpinion: %s, %3d%%", task_, percent);
    percent_ = percent;
  }

 private:
  const char* task_;
  uint64_t total_;
  bool visible_;
  uint64_t done_ = 0;
  int percent_ = -1;
  int width_ = 0;
};

}  // namespace pinion::report
