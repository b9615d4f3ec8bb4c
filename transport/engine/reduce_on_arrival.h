// Makes a receive reduce its message as it arrives. The local `data` is the left operand.
#pragma once

#include <pthread.h>

#include <cfenv>

#include "base/data/reduction.h"
#include "transport/lane.h"

namespace pinion::transport {

class ReduceOnArrival {
 public:
  ReduceOnArrival(ReduceFunction* how, const std::byte* data) : combine_(how), data_(data) {
    fegetmode(&mode_);
  }

  // Any thread may drive the engine, but the result must be rounded in the floating-point mode of
  // the thread that started the reduction.
  void combine(std::byte* result, size_t position, Bytes bytes) const {
    const bool foreign = pthread_self() != owner_;
    femode_t own_mode;
    if (foreign) {
      fegetmode(&own_mode);
      fesetmode(&mode_);
    }
    combine_(result + position, data_ + position, bytes.data(), bytes.size());
    if (foreign) fesetmode(&own_mode);
  }

 private:
  ReduceFunction* const combine_;
  const std::byte* const data_;
  const pthread_t owner_ = pthread_self();
  femode_t mode_;
};

}  // namespace pinion::transport
