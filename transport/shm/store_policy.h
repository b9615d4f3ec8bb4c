// Copies long payloads into a ring, through the caches or past them, whichever is faster just now.
//
// Between cores that share a cache, ordinary stores win. Between cores that do not (other dies or
// sockets), each line would have to be taken from the reader and fetched back, and going through
// memory is up to three times faster. A hypervisor can move the cores at any moment, so both ways
// are timed now and then on the real traffic.
#pragma once

#include <array>
#include <cstddef>

namespace pinion::transport::shm {

class StorePolicy {
 public:
  // `to` starts a cache line.
  void copy(std::byte* to, const std::byte* from, size_t size);

 private:
  unsigned copies_ = 0;
  bool past_caches_ = false;
  std::array<double, 2> trial_cost_{};  // Time for a byte: through the caches, and past them.
};

}  // namespace pinion::transport::shm
