// Owners of kernel resources, and system calls that pass no hook, Pinion's or anyone else's.
#pragma once

#include <pthread.h>
#include <unistd.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "base/range.h"

namespace pinion {

using Clock = std::chrono::steady_clock;

inline timespec as_timespec(Clock::duration time) {
  const auto seconds = std::chrono::duration_cast<std::chrono::seconds>(time);
  return {seconds.count(), std::chrono::nanoseconds(time - seconds).count()};
}

// Tells the core that this is a spin loop.
inline void cpu_relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

uint64_t random_number();

bool has_one_thread();

// The first page of a file, such as one in /proc or /sys. Empty if it cannot be read.
std::string read_short_file(const std::string& path);

// Fresh private zero pages, or null.
std::byte* raw_map(size_t size);
void raw_unmap(Range pages);

class Descriptor {
 public:
  explicit Descriptor(int fd = -1) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor() {
    if (fd_ >= 0) close(fd_);
  }

  explicit operator bool() const { return fd_ >= 0; }
  int get() const { return fd_; }
  void disown() { fd_ = -1; }

 private:
  int fd_;
};

// Memory that is unmapped through libc, so that the native MPI's own memory hooks see the munmap.
class Mapping {
 public:
  Mapping() = default;
  static Mapping anonymous(size_t size);
  // Counts against no limit until it is touched.
  static Mapping sparse(size_t size);
  static Mapping shared(const Descriptor& file, size_t size);

  explicit operator bool() const { return memory_ != nullptr; }
  std::byte* data() const { return memory_.get(); }
  size_t size() const { return memory_.get_deleter().size; }
  Range range() const { return Range::of(data(), size()); }

 private:
  struct Unmap {
    size_t size;
    void operator()(std::byte* start) const;
  };
  Mapping(size_t size, int flags, int fd);

  std::unique_ptr<std::byte, Unmap> memory_;
};

// A thread that receives no signal but those of its own faults, joined on destruction.
class Thread {
 public:
  Thread(const char* name, std::function<void()> body);
  Thread(const Thread&) = delete;
  Thread& operator=(const Thread&) = delete;
  ~Thread();

  bool started() const { return started_; }

 private:
  std::function<void()> body_;
  pthread_t thread_{};
  bool started_;
};

}  // namespace pinion
