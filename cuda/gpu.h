// What Pinion does with the GPUs of a process, with no CUDA type in sight.
//
// Copies are queued on Pinion's own streams, in the buffer's context, and give a Ticket. Those
// streams wait for nothing of the program's: the caller starts a copy only once the ticket of
// `follow_program` is done. So a kernel that runs long holds up only the messages that were posted
// after it. Thread-safe.
#pragma once

#include <sched.h>

#include <array>
#include <optional>

#include "base/data/buffer.h"
#include "base/data/reduction.h"
#include "cache/device_regions.h"
#include "cache/memory_types.h"
#include "cuda/ticket.h"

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
  static constexpr size_t kSize = 32 * kMiB;

  explicit operator bool() const { return id != 0; }

  uint64_t id = 0;  // CUDA's buffer id, which changes after a device reset.
  uint64_t address = 0;
  std::array<char, 64> handle{};
};

enum class Direction : uint8_t { kPack, kUnpack };  // From a device buffer, or into it.

// Between `size` bytes at `position` of a device buffer, whatever its layout, and their packed
// form.
struct Copy {
  Direction direction;
  const cache::MemoryType& type;
  const Buffer& device;
  size_t position;
  size_t size;
  Packed packed;
};

// to = left op right, on `size` bytes of aligned numbers. The first two are in device memory.
struct Combination {
  Arithmetic arithmetic;
  const cache::MemoryType& type;
  uintptr_t to;
  uintptr_t left;
  Packed right;
  size_t size;
};

class Gpu : public cache::DeviceMemory {
 public:
  using MemoryType = cache::MemoryType;

  // For the work that the program has queued so far, as PINION_CUDA_ORDER says.
  virtual Ticket follow_program(const MemoryType& type) = 0;

  virtual Ticket start(const Copy& copy) = 0;
  virtual Ticket start(const Combination& combination) = 0;
  // Queues one block behind the program's work, which is quicker than waiting for that first.
  // Nothing if that could block, or if `copy_by_cpu` is quicker still.
  virtual std::optional<Ticket> start_behind_program(const Copy& copy) = 0;
  // In place of `start`: does a small copy at once, through gdrcopy. False if it cannot.
  virtual bool copy_by_cpu(const Copy& copy) = 0;

  // Brings the tickets up to date. True if one is newly done.
  virtual bool advance() = 0;

  // These compile a kernel if need be, which may wait for the program's kernels. So they are for
  // calling before the engine's lock is taken.
  virtual void prepare_for_scattered(const MemoryType& type) = 0;
  virtual bool can_combine(const MemoryType& type, Arithmetic arithmetic) = 0;

  // Pins pages of host memory with cuMemHostRegister if it can, which makes copies faster. The
  // pages must stay mapped.
  virtual void pin(const MemoryType& type, Range pages) = 0;

  // Device memory for a collective's own use. 0 if there is none.
  virtual uintptr_t borrow(const MemoryType& type, size_t size) = 0;
  virtual void give_back(const MemoryType& type, uintptr_t block) = 0;

  // The IPC buffer in the context of `type`. Empty if CUDA IPC is not available.
  virtual IpcBuffer ipc_buffer(const MemoryType& type) = 0;
  // Maps the IPC buffer of rank `owner` into the context of `type`. Returns its address there, or
  // 0.
  virtual uintptr_t map(const MemoryType& type, int owner, const IpcBuffer& ipc_buffer) = 0;

  // Closes every mapping that `map` has made.
  virtual void close_imports() = 0;

  // After an adapter has written to the memory: makes the writes visible to kernels.
  virtual std::optional<Failure> flush_remote_writes(const MemoryType& type) = 0;

  // Gives back what Pinion holds on the devices.
  virtual void release() = 0;

  // Keeps the first reason why `path` could not be taken, for the statistics.
  virtual void note_fallback(const std::string& path, const Failure& cause) = 0;

  // The rest wait for the GPU.

  std::optional<Failure> wait(const Ticket& ticket) {
    constexpr unsigned kPollsPerYield = 256;
    for (unsigned polls = 1; !ticket.done(); ++polls) {
      if (!advance() && polls % kPollsPerYield == 0) sched_yield();
    }
    return ticket.failure();
  }

  std::optional<Failure> wait_for_program(const MemoryType& type) {
    return wait(follow_program(type));
  }

  std::optional<Failure> copy_now(const Copy& copy) {
    if (const auto ticket = start_behind_program(copy)) return wait(*ticket);
    if (auto failure = wait_for_program(copy.type)) return failure;
    return copy_by_cpu(copy) ? std::nullopt : wait(start(copy));
  }
};

}  // namespace pinion::cuda
