// Tells device memory from host memory.
//
// Only "host" is ever remembered: for memory that can never become anything else (the caller's
// stack, the heap, the program's image), and for pages whose release a witness would report. For
// every other address the driver is asked, so a reused address is never misjudged.
#pragma once

#include <cstdint>

#include "base/range.h"
#include "cache/host_watcher.h"

namespace pinion::cache {

struct MemoryType {
  bool device = false;
  bool managed = false;
  int ordinal = 0;          // Of the device.
  void* context = nullptr;  // One of the driver's that reaches the memory.
};

// Whoever hands out device memory.
class DeviceOracle {
 public:
  virtual ~DeviceOracle() = default;
  virtual MemoryType query(uintptr_t address) = 0;
};

class MemoryTypes {
 public:
  MemoryTypes();

  // Thread-safe.
  bool surely_host(uintptr_t address) const;

  // For any other address. `cache`, if there is one, gets the reports that `watcher` has collected.
  // Needs the engine's lock.
  MemoryType classify(uintptr_t address, DeviceOracle& oracle, HostWatcher& watcher,
                      RegistrationCache* cache);

 private:
  // To watch a mapping takes as long as this many queries. A program that keeps making new ones
  // gets that many queries for each watch, after a first allowance.
  static constexpr int64_t kQueriesPerWatch = 1024;
  static constexpr int64_t kMostCredit = 64 * kQueriesPerWatch;

  Range image_;
  uintptr_t heap_start_ = UINTPTR_MAX;
  int64_t credit_ = kMostCredit;
};

}  // namespace pinion::cache
