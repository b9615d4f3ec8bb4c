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
  // After the engine has stopped, and before the lanes go. The last one leaves the GPUs clean.
  ~DeviceAccess();

  cuda::Gpu& gpu() { return *driver_.known(); }

  // Between part of a transfer's buffer, of either kind, and host memory.
  std::optional<Failure> pack(const Transfer& transfer, Part part, std::byte* to);
  std::optional<Failure> unpack(const Transfer& transfer, Part part, const std::byte* from);

  // Null while all are in use. Sends and receives have their own, or each could wait for the other.
  std::byte* take_chunk(bool sending, const cache::MemoryType& type);
  void give_chunk(bool sending, std::byte* chunk) { chunks_[sending].spare.push_back(chunk); }

  // Like Lane::expose, and once the program's work on the memory is done.
  Exposure expose(NetworkLane& lane, const cache::MemoryType& type, Range memory,
                  cache::Access access);
  void unexpose(const Exposure& exposure) { regions_->release(*exposure.region); }

  void close_imports() {
    if (driver_.known()) gpu().close_imports();
  }

  // Now and then, lets go of device memory that was freed unseen.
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
