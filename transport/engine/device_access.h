// How the engine reaches device memory: by copies, chunks of pinned host memory, and registrations.
//
// Every call but `gpu` needs the engine's lock. Those that take device memory assume a driver.
#pragma once

#include <atomic>
#include <vector>

#include "cache/pool.h"
#include "cuda/driver.h"
#include "transport/engine/transfer.h"

namespace pinion::transport {

class DeviceAccess {
 public:
  // Large enough to hide the cost of a copy's call, and of a rendezvous.
  static constexpr size_t kChunkSize = kMiB;

  DeviceAccess(cuda::Driver& driver, cache::Pool& pool) : driver_(driver), pool_(pool) {
    ++instances_;
  }
  DeviceAccess(const DeviceAccess&) = delete;
  DeviceAccess& operator=(const DeviceAccess&) = delete;
  // Must run after the engine has stopped, and before the lanes are destroyed. The last instance
  // releases what Pinion holds on the GPUs.
  ~DeviceAccess();

  cuda::Gpu& gpu() { return *driver_.known(); }

  // These copy between part of a transfer's buffer, in host or device memory, and packed bytes in
  // host memory.
  std::optional<Failure> pack(const Transfer& transfer, Part part, std::byte* to);
  std::optional<Failure> unpack(const Transfer& transfer, Part part, const std::byte* from);

  // Null while all are in use. Sends and receives have separate chunks, since they could otherwise
  // deadlock waiting for each other's.
  std::byte* take_chunk(bool sending, const cache::MemoryType& type);
  void give_chunk(bool sending, std::byte* chunk) { chunks_[sending].spare.push_back(chunk); }

  // Like Lane::expose, for device memory. It first waits for the program's GPU work on that memory.
  Exposure expose(NetworkLane& lane, const cache::MemoryType& type, Range memory,
                  cache::Access access);
  void unexpose(const Exposure& exposure) { regions_->release(*exposure.region); }

  void close_imports() {
    if (driver_.known()) gpu().close_imports();
  }

  // Now and then, deregisters device memory that was freed without passing a hook.
  void tidy() {
    if (regions_) [[unlikely]]
      sweep_if_due();
  }

 private:
  struct Chunks {
    std::vector<std::byte*> all;
    std::vector<std::byte*> spare;
  };

  void sweep_if_due();

  static inline constinit std::atomic<int> instances_{0};

  cuda::Driver& driver_;
  cache::Pool& pool_;
  std::array<Chunks, 2> chunks_;
  cache::DeviceRegions* regions_ = nullptr;  // The network lane's, once they are in use.
  Clock::time_point next_sweep_;
};

}  // namespace pinion::transport
