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

// The address of a message's bytes in packed form, in host or device memory.
struct Packed {
  static Packed on_host(const void* start) { return {address_of(start), false}; }
  Packed operator+(size_t offset) const { return {address + offset, on_device}; }

  uintptr_t address;
  bool on_device;
};

// Device memory of Pinion's own that the other ranks of a node may map. They never map the
// program's own memory. So a free really releases that memory, and every kind of allocation takes
// the same path.
struct IpcBuffer {
  static constexpr size_t kSlots = 4;
  // Processes that share a GPU take turns on it, and a switch between them takes as long as copying
  // this many bytes.
  static constexpr size_t kSlotSize = 8 * kMiB;

  explicit operator bool() const { return id != 0; }

  uint64_t id = 0;  // CUDA's buffer id, which changes after a device reset.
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

  // Pins pages of host memory with cuMemHostRegister if it can, which makes copies faster. The
  // pages must stay mapped.
  virtual void pin(const MemoryType& type, Range pages) = 0;

  // The IPC buffer in the context of `type`. Empty if CUDA IPC is not available.
  virtual IpcBuffer ipc_buffer(const MemoryType& type) = 0;
  // Maps the IPC buffer of rank `owner` into the context of `type`. Returns its address there, or
  // 0.
  virtual uintptr_t map(const MemoryType& type, int owner, const IpcBuffer& ipc_buffer) = 0;

  // Closes every mapping that `map` has made.
  virtual void close_imports() = 0;

  // Before an adapter touches the memory: waits for the program's work on it.
  virtual std::optional<Failure> wait_for_program(const MemoryType& type) = 0;
  // After an adapter has written to the memory: makes the writes visible to kernels.
  virtual std::optional<Failure> flush_remote_writes(const MemoryType& type) = 0;

  // Gives back what Pinion holds on the devices.
  virtual void release() = 0;

  // Keeps the first reason why `path` could not be taken, for the statistics.
  virtual void note_fallback(const std::string& path, const Failure& cause) = 0;
};

}  // namespace pinion::cuda
