// How the engine reaches device memory: by copies, chunks of pinned host memory, and registrations.
//
// Every call but `gpu` needs the engine's lock. Those that take device memory assume a driver. None
// waits for the program's work on the GPU, unless the driver does so at a first allocation or
// mapping.
#pragma once

#include <atomic>

#include "cache/pool.h"
#include "cuda/driver.h"
#include "transport/engine/device/staging.h"
#include "transport/engine/transfer.h"

namespace pinion::transport {

class DeviceAccess {
 public:
  // Large enough to hide the cost of a copy's call, and of a rendezvous.
  static constexpr size_t kLargestChunk = kMiB;

  DeviceAccess(cuda::Driver& driver, cache::Pool& pool) : driver_(driver), pool_(pool) {
    ++instances_;
  }
  DeviceAccess(const DeviceAccess&) = delete;
  DeviceAccess& operator=(const DeviceAccess&) = delete;
  // Must run after the engine has stopped, and before the lanes are destroyed. The last instance
  // releases what Pinion holds on the GPUs.
  ~DeviceAccess();

  cuda::Gpu& gpu() { return *driver_.known(); }

  // When a transfer of device memory is posted.
  void follow_program(Transfer& transfer) {
    if (!transfer.has_ready) transfer.ready = gpu().follow_program(transfer.memory);
  }

  // These start to copy between part of a transfer's buffer, in host or device memory, and packed
  // bytes. The second reduces, if the receive does. The transfer must be ready.
  cuda::Ticket pack(const Transfer& send, Part part, cuda::Packed to);
  cuda::Ticket unpack(const Transfer& receive, Part part, cuda::Packed from);

  // Empty while the peer has to wait. A piece may be smaller than `size`. Sends and receives have
  // separate chunks, since they could otherwise deadlock waiting for each other's.
  using Chunk = std::span<std::byte>;
  Chunk take_chunk(bool sending, Peer peer, const cache::MemoryType& type, size_t size,
                   bool is_piece = false);
  void give_chunk(bool sending, Peer peer, Chunk chunk);

  // Like Lane::expose, for device memory.
  Exposure expose(NetworkLane& lane, const cache::MemoryType& type, Range memory,
                  cache::Access access);
  void unexpose(const Exposure& exposure) { regions_->release(*exposure.region); }

  // Brings the tickets up to date. True if one is newly done.
  bool advance() { return driver_.known() && gpu().advance(); }

  void close_imports() {
    if (driver_.known()) gpu().close_imports();
  }

  // Now and then, deregisters device memory that was freed without passing a hook.
  void tidy() {
    if (cache::DeviceRegions::needs_sweeps()) [[unlikely]]
      sweep_if_due();
  }

 private:
  struct Chunks {
    static constexpr size_t kSize = 8 * kLargestChunk;

    std::byte* memory = nullptr;
    Staging staging{kSize};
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
