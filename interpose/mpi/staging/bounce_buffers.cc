#include "interpose/mpi/staging/bounce_buffers.h"

namespace pinion::mpi::PINION_ABI {

std::optional<ptrdiff_t> BounceBuffers::add(Flow flow, Buffer device,
                                            const cache::MemoryType& type) {
  const Range span = device.span().rounded_out(kCacheLine);  // Which keeps the alignment.
  Shadow shadow{flow, device, type, std::move(device), nullptr, {}};
  if (shadow.device.contiguous() || span.size() <= cache::Pool::kMostIdleBytes) {
    shadow.block = allocate_block(span.size());
  } else {
    shadow.sparse = Mapping::sparse(span.size());
  }
  const std::byte* start = shadow.block ? shadow.block.get() : shadow.sparse.data();
  if (start == nullptr) return std::nullopt;
  const ptrdiff_t distance = address_of(start) - span.begin;
  shadow.host.base += distance;
  has_output_ |= flow != Flow::kIn;
  bounce_buffers_.push_back(std::move(shadow));
  return distance;
}

std::optional<Failure> BounceBuffers::copy(const Shadow& shadow, bool to_device, size_t position,
                                           size_t size) {
  cuda::Gpu& gpu = *process().driver.known();
  const PoolBlock between = shadow.host.contiguous() ? nullptr : allocate_block(size);
  if (!shadow.host.contiguous() && !between) return Failure{"no memory to stage a device buffer"};
  const auto packed =
      cuda::Packed::on_host(between ? between.get() : pointer_to(shadow.host.base + position));
  if (to_device) {
    if (between) shadow.host.pack(position, size, between.get());
    return gpu.unpack(shadow.type, shadow.device, position, size, packed);
  }
  auto failure = gpu.pack(shadow.type, shadow.device, position, size, packed);
  if (between && !failure) shadow.host.unpack(position, size, between.get());
  return failure;
}

// A partition that does not exist is the host's to report.
std::optional<Failure> BounceBuffers::copy_if_due(size_t partition) {
  if (partition >= copied_.size() || copied_[partition]) return std::nullopt;
  copied_[partition] = true;
  const size_t size = bounce_buffers_[0].device.size / copied_.size();
  return copy(bounce_buffers_[0], has_output_, partition * size, size);
}

std::optional<Failure> BounceBuffers::copy_partition(int partition) {
  const std::lock_guard guard(mutex_);
  return copy_if_due(partition);
}

std::optional<Failure> BounceBuffers::fill() {
  const std::lock_guard guard(mutex_);
  for (const Shadow& shadow : bounce_buffers_) {
    if (shadow.flow == Flow::kOut || !copied_.empty()) continue;
    if (auto failure = copy(shadow, false, 0, shadow.device.size)) return failure;
  }
  copied_.assign(copied_.size(), false);
  undelivered_ = true;
  return std::nullopt;
}

std::optional<Failure> BounceBuffers::deliver() {
  const std::lock_guard guard(mutex_);
  if (!std::exchange(undelivered_, false)) return std::nullopt;
  for (size_t partition = 0; has_output_ && partition < copied_.size(); ++partition) {
    if (auto failure = copy_if_due(partition)) return failure;
  }
  for (const Shadow& shadow : bounce_buffers_) {
    if (shadow.flow == Flow::kIn || !copied_.empty()) continue;
    if (auto failure = copy(shadow, true, 0, shadow.device.size)) return failure;
  }
  return std::nullopt;
}

}  // namespace pinion::mpi::PINION_ABI
