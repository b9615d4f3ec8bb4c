// Registrations of device memory, for GPUDirect RDMA (by dma-buf, else as peer memory) and gdrcopy.
//
// CUDA's buffer id is compared before every use, so a free that no hook saw never leaves a stale
// registration in service. But a registration also keeps freed memory from being reused. So the
// hooks call `forget`, and `sweep` finds the frees that passed no hook. Thread-safe.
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
  // Of the device, as in "0000:01:00.0". Empty if it is not known.
  virtual std::string pci_address(const MemoryType& type) = 0;
};

// `register_pages` takes device memory too where the kernel has a peer-memory module.
class DeviceRegistrar : public Registrar {
 public:
  // What to register for the sake of `buffer`. An adapter takes the whole allocation, which later
  // messages are likely to come from too.
  virtual Range extent_for(Range /*buffer*/, Range allocation) const { return allocation; }
  // Why memory of the GPU at that PCI address had better not be registered.
  virtual std::optional<Failure> objection_to(const std::string&) const { return std::nullopt; }

  virtual bool takes_dma_buf() const { return true; }
  // On failure, errno says why.
  virtual std::optional<Registration> register_dma_buf(const Descriptor&, Range, Access) {
    return std::nullopt;
  }
};

class DeviceRegions final : private Registrar, private Watcher {
 public:
  DeviceRegions(DeviceMemory& memory, DeviceRegistrar& registrar);
  ~DeviceRegions() override;

  // A region that covers `buffer` until `release`, or why the buffer has to be staged.
  Result<Region*> acquire(const MemoryType& type, Range buffer, Access access);
  void release(Region& region);

  // Call it before the allocations that overlap `range` are freed. It acts on every registrar's
  // regions.
  static void forget(Range range);
  // Deregisters the allocations that were freed without passing a hook. Likewise.
  static void sweep();
  // Cheap.
  static bool needs_sweeps() { return any_in_use_.load(std::memory_order_relaxed); }

 private:
  struct Known {
    DeviceMemory::Allocation allocation;
    std::optional<Failure> refusal{};
    bool too_large = false;  // To be registered whole.
  };
  using Allocations = std::map<uintptr_t, Known>;  // By end.

  Known& learn(const DeviceMemory::Allocation& allocation);
  void drop_freed();
  void drop_overlapping(Range range);
  Allocations::iterator drop(Allocations::iterator known);

  std::optional<Registration> register_pages(Range pages, Access access) override;
  void deregister(const Registration& registration) override;
  bool watch(Range) override { return caching_; }
  bool settle() override { return caching_; }
  void collect() override {}
  trace::Memory memory_of(Range) override { return trace::Memory::kDevice; }

  static inline constinit std::atomic<bool> any_in_use_{false};

  DeviceMemory& memory_;
  DeviceRegistrar& registrar_;
  std::mutex mutex_;
  Allocations allocations_;
  std::map<int, std::optional<Failure>> objections_;  // By device.

  // The state of the `acquire` in progress, for the calls that `cache_` makes back to this object.
  MemoryType type_;
  bool caching_ = false;
  Failure refusal_;

  RegistrationCache cache_;
};

}  // namespace pinion::cache
