#include "transport/engine/device/device_access.h"

namespace pinion::transport {

DeviceAccess::~DeviceAccess() {
  // Only the last instance frees its chunks, since they may be pinned until Gpu::release.
  if (--instances_ > 0) return;
  if (driver_.known()) gpu().release();
  for (const Chunks& chunks : chunks_) {
    if (chunks.memory) pool_.deallocate(chunks.memory);
  }
}

cuda::Ticket DeviceAccess::pack(const Transfer& send, Part part, cuda::Packed to) {
  if (!send.memory.device) {
    send.buffer.pack(part.position, part.size, pointer_to(to.address));
    return {};
  }
  if (send.ready.failure()) return send.ready;
  const cuda::Copy copy{cuda::Direction::kPack, send.memory, send.buffer,
                        part.position,          part.size,   to};
  return gpu().copy_by_cpu(copy) ? cuda::Ticket{} : gpu().start(copy);
}

cuda::Ticket DeviceAccess::unpack(const Transfer& receive, Part part, cuda::Packed from) {
  const auto [position, size] = part;
  if (!receive.memory.device) {
    receive.store(position, {pointer_to(from.address), size});
    return {};
  }
  if (receive.ready.failure()) return receive.ready;
  if (const ReduceOnArrival* reduction = receive.reduction) {
    return gpu().start(cuda::Combination{reduction->arithmetic, receive.memory,
                                         receive.buffer.base + position,
                                         address_of(reduction->data) + position, from, size});
  }
  const cuda::Copy copy{
      cuda::Direction::kUnpack, receive.memory, receive.buffer, position, size, from};
  return gpu().copy_by_cpu(copy) ? cuda::Ticket{} : gpu().start(copy);
}

// Chunks come from the pool, so that a lane can keep them registered.
DeviceAccess::Chunk DeviceAccess::take_chunk(bool sending, Peer peer, const cache::MemoryType& type,
                                             size_t size, bool is_piece) {
  auto& [memory, staging] = chunks_[sending];
  if (memory == nullptr)
    memory = static_cast<std::byte*>(pool_.allocate(Chunks::kSize, page_size()));
  if (memory == nullptr) fatal("out of memory for staging device buffers");
  if (type.device) gpu().pin(type, Range::of(memory, Chunks::kSize));
  const auto part = is_piece ? staging.take_piece(peer, size) : staging.take(peer, size);
  return part ? Chunk(memory + part->position, part->size) : Chunk();
}

void DeviceAccess::give_chunk(bool sending, Peer peer, Chunk chunk) {
  auto& [memory, staging] = chunks_[sending];
  if (!chunk.empty())
    staging.give_back(peer, {static_cast<size_t>(chunk.data() - memory), chunk.size()});
}

Exposure DeviceAccess::expose(NetworkLane& lane, const cache::MemoryType& type, Range memory,
                              cache::Access access) {
  regions_ = &lane.device_regions(gpu());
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
  cache::DeviceRegions::sweep();
}

}  // namespace pinion::transport
