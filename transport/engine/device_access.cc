#include "transport/engine/device_access.h"

namespace pinion::transport {

DeviceAccess::~DeviceAccess() {
  // Only the last instance frees its chunks, since they may be pinned until Gpu::release.
  if (--instances_ > 0) return;
  if (driver_.known()) gpu().release();
  for (const Chunks& chunks : chunks_) {
    for (std::byte* chunk : chunks.all) pool_.deallocate(chunk);
  }
}

std::optional<Failure> DeviceAccess::pack(const Transfer& transfer, Part part, std::byte* to) {
  if (transfer.memory.device) {
    return gpu().pack(transfer.memory, transfer.buffer, part.position, part.size,
                      cuda::Packed::on_host(to));
  }
  transfer.buffer.pack(part.position, part.size, to);
  return std::nullopt;
}

std::optional<Failure> DeviceAccess::unpack(const Transfer& transfer, Part part,
                                            const std::byte* from) {
  if (transfer.memory.device) {
    return gpu().unpack(transfer.memory, transfer.buffer, part.position, part.size,
                        cuda::Packed::on_host(from));
  }
  transfer.buffer.unpack(part.position, part.size, from);
  return std::nullopt;
}

// Chunks come from the pool, so that a lane can keep them registered.
std::byte* DeviceAccess::take_chunk(bool sending, const cache::MemoryType& type) {
  constexpr size_t kMostChunks = 8;
  Chunks& chunks = chunks_[sending];
  if (chunks.spare.empty()) {
    if (chunks.all.size() == kMostChunks) return nullptr;
    auto* chunk = static_cast<std::byte*>(pool_.allocate(kChunkSize, page_size()));
    if (chunk == nullptr && chunks.all.empty()) fatal("out of memory for staging device buffers");
    if (chunk == nullptr) return nullptr;
    chunks.all.push_back(chunk);
    chunks.spare.push_back(chunk);
  }
  std::byte* chunk = chunks.spare.back();
  chunks.spare.pop_back();
  if (type.device) gpu().pin(type, Range::of(chunk, kChunkSize));
  return chunk;
}

Exposure DeviceAccess::expose(NetworkLane& lane, const cache::MemoryType& type, Range memory,
                              cache::Access access) {
  regions_ = &lane.device_regions(gpu());
  if (gpu().wait_for_program(type)) return {};  // The copy that follows reports the failure.
  auto region = regions_->acquire(type, memory, access);
  if (region) return {{memory.begin, (*region)->registration.remote_key}, *region};
  gpu().note_fallback("GPUDirect", region.failure());
  return {};
}

void DeviceAccess::sweep_if_due() {
  constexpr auto kPeriod = std::chrono::milliseconds(10);
  const Clock::time_point now = Clock::now();
  if (now < next_sweep_) return;
  next_sweep_ = now + kPeriod;
  regions_->sweep();
}

}  // namespace pinion::transport
