// Tells device memory from host memory.
//
// Only "host" is ever remembered, and only for memory that can never become anything else: the
// caller's stack, the heap, the program's own image. For every other address the driver is asked,
// so a reused address is never misjudged. Thread-safe.
#pragma once

#include <cstdint>

#include "base/range.h"

namespace pinion::cache {

struct MemoryType {
  bool device = false;
  int ordinal = 0;          // Of the device.
  void* context = nullptr;  // The driver's, where the memory belongs to one.
};

// Whoever hands out device memory.
class DeviceOracle {
 public:
  virtual ~DeviceOracle() = default;
  // Whether a driver is in the process now.
  virtual bool present() = 0;
  // Whether a driver had been found at the last call of `present`.
  virtual bool known() const = 0;
  virtual MemoryType query(uintptr_t address) = 0;
};

class MemoryTypes {
 public:
  explicit MemoryTypes(DeviceOracle& oracle);

  MemoryType classify(uintptr_t address);

 private:
  bool surely_host(uintptr_t address) const;

  DeviceOracle& oracle_;
  Range image_;
  uintptr_t heap_start_ = UINTPTR_MAX;
};

}  // namespace pinion::cache
