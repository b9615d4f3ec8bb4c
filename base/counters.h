// The process's statistics. Counting is a plain add: each counter has one writer at a time, which
// holds the lock of the part that the counter describes. Anyone may read.
#pragma once

#include <atomic>
#include <cstdint>

namespace pinion {

// clang-format off
#define PINION_COUNTERS(X)   \
  X(bytes_sent_shm)          \
  X(bytes_sent_verbs)        \
  X(bytes_sent_self)         \
  X(bytes_forwarded)         \
  X(bytes_device_ipc)        \
  X(bytes_device_staged)     \
  X(bytes_device_direct)     \
  X(bytes_device_kernel)     \
  X(bytes_device_gdrcopy)    \
  X(messages_eager)          \
  X(messages_rendezvous)     \
  X(collectives)             \
  X(bytes_streamed)          \
  X(bytes_mapped)            \
  X(bytes_second_rail)       \
  X(datagram_connections)    \
  X(registrations)           \
  X(registration_failures)   \
  X(deregistrations)         \
  X(cache_hits)              \
  X(invalidations)           \
  X(evictions)               \
  X(memtype_hits)            \
  X(memtype_queries)         \
  X(alloc_mem_calls)
// clang-format on

class Counter {
 public:
  void add(uint64_t amount = 1) { value_.store(value() + amount, std::memory_order_relaxed); }
  // For a counter that no lock covers.
  void add_shared(uint64_t amount = 1) { value_.fetch_add(amount, std::memory_order_relaxed); }
  uint64_t value() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<uint64_t> value_{0};
};

struct Counters {
#define PINION_COUNTER_FIELD(name) Counter name;
  PINION_COUNTERS(PINION_COUNTER_FIELD)
#undef PINION_COUNTER_FIELD
};

inline constinit Counters counters;

}  // namespace pinion
