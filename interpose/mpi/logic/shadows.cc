#include "interpose/mpi/logic/shadows.h"

namespace pinion::mpi::PINION_ABI {

std::optional<ptrdiff_t> Shadows::add(Flow flow, Buffer device, const cache::MemoryType& type) {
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
  shadows_.push_back(std::move(shadow));
  return distance;
}

std::optional<Failure> Shadows::copy(const Shadow& shadow, bool to_device) {
  cuda::Gpu& gpu = *process().driver.known();
  const size_t size = shadow.device.size;
  const PoolBlock between = shadow.host.contiguous() ? nullptr : allocate_block(size);
  if (!shadow.host.contiguous() && !between) return Failure{"no memory to stage a device buffer"};
  const auto packed = cuda::Packed::on_host(between ? between.get() : pointer_to(shadow.host.base));
  if (to_device) {
    if (between) shadow.host.pack(0, size, between.get());
    return gpu.unpack(shadow.type, shadow.device, 0, size, packed);
  }
  auto failure = gpu.pack(shadow.type, shadow.device, 0, size, packed);
  if (between && !failure) shadow.host.unpack(0, size, between.get());
  return failure;
}

std::optional<Failure> Shadows::fill() {
  const std::lock_guard guard(mutex_);
  for (const Shadow& shadow : shadows_) {
    if (shadow.flow == Flow::kOut) continue;
    if (auto failure = copy(shadow, false)) return failure;
  }
  undelivered_ = true;
  return std::nullopt;
}

std::optional<Failure> Shadows::deliver() {
  const std::lock_guard guard(mutex_);
  if (!std::exchange(undelivered_, false)) return std::nullopt;
  for (const Shadow& shadow : shadows_) {
    if (shadow.flow == Flow::kIn) continue;
    if (auto failure = copy(shadow, true)) return failure;
  }
  return std::nullopt;
}

}  // namespace pinion::mpi::PINION_ABI
