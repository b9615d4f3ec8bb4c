// The CUDA driver, if the program has loaded one, before or after MPI_Init.
//
// Pinion never loads or initialises a driver itself. In a build without the toolkit's header no
// driver is ever present. Thread-safe.
#pragma once

#include <atomic>
#include <optional>

#include "base/buffer.h"
#include "base/result.h"
#include "cache/memory_types.h"

namespace pinion::cuda {

struct Api;

class Driver final : public cache::DeviceOracle {
 public:
  bool present() override;
  bool known() const override { return api_.load(std::memory_order_acquire) != nullptr; }
  cache::MemoryType query(uintptr_t address) override;

  // Both copy the first `size` bytes of `device`, in sending order, and return when they have
  // arrived. They run on the default stream, after the work that the program queued there.
  std::optional<Failure> copy_to_host(const cache::MemoryType& type, const Buffer& device,
                                      size_t size, std::byte* host);
  std::optional<Failure> copy_to_device(const cache::MemoryType& type, const Buffer& device,
                                        size_t size, const std::byte* host);

  std::string describe();

 private:
  std::atomic<const Api*> api_{nullptr};
  std::atomic<uint64_t> objects_seen_{0};
};

}  // namespace pinion::cuda
