// Tells device memory from host memory.
//
// Only "host" is ever remembered: for memory that can never become anything else (the caller's
// stack, the heap, the program's image), for the pool, and for pages of live malloc blocks. For
// every other address the driver is asked, so a reused address is never misjudged. userfaultfd is
// never armed for this: see hooks/hmm.h.
#pragma once

#include <cstdint>

#include "base/range.h"
#include "cache/host_pages.h"
#include "cache/pool.h"

namespace pinion::cache {

struct MemoryType {
  bool device = false;
  bool managed = false;
  int ordinal = 0;          // Of the device.
  void* context = nullptr;  // A CUDA context that can reach the memory.
};

// Asks the GPU's driver what kind of memory an address is.
class PointerQuery {
 public:
  virtual ~PointerQuery() = default;
  virtual MemoryType query(uintptr_t address) = 0;
};

class MemoryTypes {
 public:
  MemoryTypes();

  // Thread-safe.
  bool is_surely_host(uintptr_t address) const;

  // For an address that `is_surely_host` does not recognise. `knows_blocks` says that
  // hooks::large_blocks can be trusted. Needs the engine's lock.
  MemoryType classify(uintptr_t address, PointerQuery& driver, Pool& pool, bool knows_blocks);

 private:
  // Finding the malloc block around an address reads the whole table of blocks. So after a first
  // allowance, one search is allowed for this many queries of the driver, which bounds the cost for
  // a program whose buffers are in no block. It is a prime, so that in a loop over several buffers
  // each has its turn.
  static constexpr int64_t kQueriesPerSearch = 127;
  static constexpr int64_t kMostCredit = 256 * kQueriesPerSearch;

  Range block_around(uintptr_t address);

  Range image_;
  uintptr_t heap_start_ = UINTPTR_MAX;
  int64_t credit_ = kMostCredit;
  HostPages host_pages_;
};

}  // namespace pinion::cache
