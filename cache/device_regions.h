// Registrations of device memory, for GPUDirect RDMA: by dma-buf, else as peer memory.
//
// CUDA's buffer id is compared before every use, so a free that no hook saw never leaves a stale
// registration in service. But a registration also keeps freed memory from being reused. So the
// hooks call `forget`, `sweep` finds the frees that passed no hook, and the registered bytes are
// limited until a hook has seen a free. Thread-safe.
#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "base/result.h"
#include "base/system.h"
#include "cache/memory_types.h"
#include "cache/registration_cache.h"

namespace pinion::cache {

class DeviceMemory : public PointerQuery {
 public:
  struct Allocation {
    Range range;
    uint64_t id;
  };

  // The allocation at `address`, but only if its pages stay the same for as long as its id does. So
  // nothing for memory from a stream-ordered pool or from CUDA's virtual memory management (VMM).
  virtual std::optional<Allocation> allocation_at(uintptr_t address) = 0;
  virtual Result<Descriptor> export_dma_buf(const MemoryType& type, Range pages) = 0;
};

// `register_pages` takes device memory too where the kernel has a peer-memory module.
class DeviceRegistrar : public Registrar {
 public:
  // On failure, errno says why.
  virtual std::optional<Registration> register_dma_buf(const Descriptor& file, Range pages,
                                                       Access access) = 0;
};

// Set once a free of device memory has reached Pinion's hooks. The frees of a statically linked
// CUDA runtime never do.
inline constinit std::atomic<bool> device_frees_are_seen{false};

class DeviceRegions final : private Registrar, private Watcher {
 public:
  DeviceRegions(DeviceMemory& memory, DeviceRegistrar& registrar);
  ~DeviceRegions() override;

  // A region that covers `buffer` until `release`, or why the buffer has to be staged.
  Result<Region*> acquire(const MemoryType& type, Range buffer, Access access);
  void release(Region& region);

  // Call it before the allocations that overlap `range` are freed. It acts on every adapter's
  // regions.
  static void forget(Range range);
  // Deregisters the allocations that were freed without passing a hook.
  void sweep();

 private:
  struct Known {
    DeviceMemory::Allocation allocation;
    std::optional<Failure> refusal;
  };
  using Allocations = std::map<uintptr_t, Known>;  // By end.

  Known* learn(const DeviceMemory::Allocation& allocation);
  void drop_overlapping(Range range);
  Allocations::iterator drop(Allocations::iterator known);

  std::optional<Registration> register_pages(Range pages, Access access) override;
  void deregister(const Registration& registration) override;
  bool watch(Range) override { return caching_; }
  bool settle() override { return caching_; }
  void collect() override {}
  trace::Memory memory_of(Range) override { return trace::Memory::kDevice; }

  DeviceMemory& memory_;
  DeviceRegistrar& registrar_;
  std::mutex mutex_;
  Allocations allocations_;
  size_t held_bytes_ = 0;

  // The state of the `acquire` in progress, for the calls that `cache_` makes back to this object.
  MemoryType type_;
  bool caching_ = false;
  Failure refusal_;

  RegistrationCache cache_;
};

}  // namespace pinion::cache
