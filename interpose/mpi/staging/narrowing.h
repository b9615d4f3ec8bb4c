// Turns the arguments of a large-count form into those of the usual form, for a native MPI that has
// only that. A single count that fits stays as it is, since an int is the low half of its word.
#pragma once

#include <list>

#include "interpose/mpi/staging/call_buffers.h"

namespace pinion::mpi::PINION_ABI {

class Narrowing {
 public:
  Narrowing() = default;
  Narrowing(const Narrowing&) = delete;
  Narrowing& operator=(const Narrowing&) = delete;

  // False if a count does not fit.
  bool apply(const CallBuffers& buffers, Words& words);

  // After the call. `request` is null unless the call has made one.
  void conclude(const RequestHandle* request);

 private:
  using Arrays = std::list<std::vector<int>>;

  Arrays arrays_;
  long long* wide_position_ = nullptr;
  int position_ = 0;
};

}  // namespace pinion::mpi::PINION_ABI
