#include "interpose/mpi/staging/bounce_buffers.h"

namespace pinion::mpi::PINION_ABI {

std::optional<ptrdiff_t> BounceBuffers::add(Flow flow, Buffer original,
                                            const cache::MemoryType& type) {
  const Range span = original.span().rounded_out(kCacheLine);  // The copy is aligned alike.
  Entry entry{flow, original, type, std::move(original), nullptr, {}};
  if (entry.original.contiguous() || span.size() <= cache::Pool::kMostIdleBytes) {
    entry.block = PinnedBlocks::take(span.size(), type);
  } else {
    entry.sparse = Mapping::sparse(span.size());
  }
  const std::byte* start = entry.block ? entry.block.get() : entry.sparse.data();
  if (start == nullptr) return std::nullopt;
  const ptrdiff_t distance = address_of(start) - span.begin;
  entry.copy.base += distance;
  has_output_ |= flow != Flow::kRead;
  entries_.push_back(std::move(entry));
  return distance;
}

std::byte* BounceBuffers::add_packed(Flow flow, Buffer original, const cache::MemoryType& type) {
  PinnedBlocks::Block block = PinnedBlocks::take(original.size, type);
  std::byte* const start = block.get();
  if (start == nullptr) return nullptr;
  const Buffer packed = Buffer::of(start, original.size);
  has_output_ |= flow != Flow::kRead;
  entries_.push_back({flow, std::move(original), type, packed, std::move(block), {}});
  return start;
}

std::optional<Failure> BounceBuffers::copy(const Entry& entry, bool back, size_t position,
                                           size_t size) {
  if (entry.original.size == 0 && entry.type.device)
    return process().driver.known()->wait_for_program(entry.type);
  if (size == 0) return std::nullopt;
  if (!entry.type.device) {  // Only a send's packed copy is of host memory.
    entry.original.pack(position, size, pointer_to(entry.copy.base + position));
    return std::nullopt;
  }
  cuda::Gpu& gpu = *process().driver.known();
  if (!entry.original.contiguous()) gpu.prepare_for_scattered(entry.type);
  const auto between = entry.copy.contiguous() ? nullptr : PinnedBlocks::take(size, entry.type);
  if (!entry.copy.contiguous() && !between) return Failure{"no memory to stage a device buffer"};
  const auto packed =
      cuda::Packed::on_host(between ? between.get() : pointer_to(entry.copy.base + position));
  if (back) {
    if (between) entry.copy.pack(position, size, between.get());
    return gpu.copy_now(
        {cuda::Direction::kUnpack, entry.type, entry.original, position, size, packed});
  }
  auto failure =
      gpu.copy_now({cuda::Direction::kPack, entry.type, entry.original, position, size, packed});
  if (between && !failure) entry.copy.unpack(position, size, between.get());
  return failure;
}

// A partition that does not exist is the native MPI's to report.
std::optional<Failure> BounceBuffers::copy_if_due(size_t partition) {
  if (partition >= copied_.size() || copied_[partition]) return std::nullopt;
  copied_[partition] = true;
  const size_t size = entries_[0].original.size / copied_.size();
  return copy(entries_[0], has_output_, partition * size, size);
}

std::optional<Failure> BounceBuffers::copy_partition(int partition) {
  const std::lock_guard guard(mutex_);
  return copy_if_due(partition);
}

std::optional<Failure> BounceBuffers::fill() {
  const std::lock_guard guard(mutex_);
  for (const Entry& entry : entries_) {
    if (entry.flow == Flow::kWritten || !copied_.empty()) continue;
    if (auto failure = copy(entry, false, 0, entry.original.size)) return failure;
  }
  copied_.assign(copied_.size(), false);
  undelivered_ = true;
  return std::nullopt;
}

std::optional<Failure> BounceBuffers::deliver(size_t most) {
  const std::lock_guard guard(mutex_);
  if (!std::exchange(undelivered_, false)) return std::nullopt;
  for (size_t partition = 0; has_output_ && partition < copied_.size(); ++partition) {
    if (auto failure = copy_if_due(partition)) return failure;
  }
  for (const Entry& entry : entries_) {
    if (entry.flow == Flow::kRead || !copied_.empty()) continue;
    if (auto failure = copy(entry, true, 0, std::min(most, entry.original.size))) return failure;
  }
  return std::nullopt;
}

}  // namespace pinion::mpi::PINION_ABI
