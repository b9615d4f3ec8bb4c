// Makes a receive reduce its message as it arrives. The local `data` is the left operand.
#pragma once

#include <pthread.h>

#include <cfenv>

#include "base/data/reduction.h"
#include "transport/lane.h"

namespace pinion::transport {

// The floating-point mode of the thread that makes it. Any thread may drive the engine, but a
// result must be rounded as the one that asked for it would round it.
class FloatMode {
 public:
  FloatMode() { fegetmode(&mode_); }

  template <class Work>
  void run(Work work) const {
    if (pthread_self() == owner_) return work();
    femode_t own_mode;
    fegetmode(&own_mode);
    fesetmode(&mode_);
    work();
    fesetmode(&own_mode);
  }

 private:
  pthread_t owner_ = pthread_self();
  femode_t mode_;
};

class ReduceOnArrival {
 public:
  ReduceOnArrival(ReduceFunction* how, const std::byte* left, const FloatMode& mode = {},
                  Arithmetic on_device = {})
      : data(left), arithmetic(on_device), combine_(how), mode_(mode) {}

  void combine(std::byte* result, size_t position, Bytes bytes) const {
    mode_.run([&] { combine_(result + position, data + position, bytes.data(), bytes.size()); });
  }

  const std::byte* const data;
  const Arithmetic arithmetic;  // For a receive into device memory, where `data` is too.

 private:
  ReduceFunction* const combine_;
  const FloatMode mode_;
};

}  // namespace pinion::transport
