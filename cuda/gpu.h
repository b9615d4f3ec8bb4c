// What Pinion does with the GPUs of a process, with no CUDA type in sight.
//
// Device work runs in the buffer's context on the legacy default stream, so it follows what the
// program has queued on that and on every blocking stream. It is complete when a call returns.
// Thread-safe.
#pragma once

#include <array>
#include <optional>

#include "base/data/buffer.h"
#include "base/result.h"
#include "cache/device_regions.h"
#include "cache/memory_types.h"

namespace pinion::cuda {

// Where bytes lie in sending order.
struct Packed {
  static Packed on_host(const void* start) { return {address_of(start), false}; }
  Packed operator+(size_t offset) const { return {address + offset, on_device}; }

  uintptr_t address;
  bool on_device;
};

// Device memory of Pinion's own that the other ranks of a node may map. They never map the
// program's, so that is gone when it is freed, and every kind of it takes the same path.
struct IpcBuffer {
  static constexpr size_t kSlots = 4;
  // Processes that share a GPU take turns on it, and a turn costs as much as copying this.
  static constexpr size_t kSlotSize = 8 * kMiB;

  explicit operator bool() const { return id != 0; }

  uint64_t id = 0;  // Its buffer id: a reset gives it a new one.
  uint64_t address = 0;
  std::array<char, 64> handle{};
};

class Gpu : public cache::DeviceMemory {
 public:
  using MemoryType = cache::MemoryType;

  // Both copy `size` bytes at `position` of `device`, whatever its layout.
  virtual std::optional<Failure> pack(const MemoryType& type, const Buffer& device, size_t position,
                                      size_t size, Packed to) = 0;
  virtual std::optional<Failure> unpack(const MemoryType& type, const Buffer& device,
                                        size_t position, size_t size, Packed from) = 0;

  // Makes copies to and from whole pages of the host's faster, if it can. They must stay mapped.
  virtual void pin(const MemoryType& type, Range pages) = 0;

  // That of the buffer's context. Empty if IPC cannot be had.
  virtual IpcBuffer ipc_buffer(const MemoryType& type) = 0;
  // Where the buffer's context sees the IPC buffer of rank `owner`, or 0.
  virtual uintptr_t map(const MemoryType& type, int owner, const IpcBuffer& ipc_buffer) = 0;

  // Ends all that `map` has given.
  virtual void close_imports() = 0;

  // Before an adapter touches the memory: waits for the program's work on it.
  virtual std::optional<Failure> wait_for_program(const MemoryType& type) = 0;
  // After an adapter has written to it: makes that visible to kernels.
  virtual std::optional<Failure> flush_remote_writes(const MemoryType& type) = 0;

  // Gives back what Pinion holds on the devices.
  virtual void release() = 0;

  // Keeps the first reason why `path` could not be taken, for the statistics.
  virtual void note_fallback(const std::string& path, const Failure& cause) = 0;
};

}  // namespace pinion::cuda
