#include "cache/pool.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <mutex>

#include "cache/heap/heap.h"
#include "hooks/releases.h"

namespace pinion::cache {
namespace {

// Unmaps through libc, because the native MPI may have registered these pages and has hooks of its
// own.
void unmap(Range pages) {
  if (!pages.empty()) munmap(pointer_to(pages.begin), pages.size());
}

Range map_aligned(size_t size, size_t alignment) {
  heap::Heap* shared = heap::current();
  if (void* block = shared ? shared->allocate_chunk(size, alignment) : nullptr) {
    return Range::of(block, size);
  }
  const std::byte* start = raw_map(size + alignment);
  if (start == nullptr) return {};
  const Range whole = Range::of(start, size + alignment);
  const uintptr_t begin = round_up(whole.begin, alignment);
  unmap({whole.begin, begin});
  unmap({begin + size, whole.end});
  return {begin, begin + size};
}

void release(Range chunk) {
  if (heap::Heap* shared = heap::holding(pointer_to(chunk.begin))) {
    return shared->deallocate_chunk(pointer_to(chunk.begin));
  }
  // The pool is cached even where no witness works, so it reports its own releases.
  hooks::announce(chunk, hooks::Release::Kind::kUnmap);
  unmap(chunk);
}

}  // namespace

Pool::~Pool() {
  std::vector<Chunk*> chunks;
  by_granule_.for_each([&](Chunk* chunk) { chunks.push_back(chunk); });
  std::sort(chunks.begin(), chunks.end());
  chunks.erase(std::unique(chunks.begin(), chunks.end()), chunks.end());
  for (Chunk* chunk : chunks) {
    release(chunk->range);
    delete chunk;
  }
}

size_t Pool::footprint_of(size_t size) {
  size = round_up(std::max<size_t>(size, 1), kLeastAlignment);
  return round_up(size, std::bit_ceil(size) / (2 * kClassesPerDoubling));
}

void* Pool::allocate(size_t size, size_t alignment, Counter* calls) {
  const std::lock_guard guard(lock_);
  if (calls) calls->add();
  if ((size | alignment) >> kLargestShift != 0) return nullptr;
  alignment = std::max(alignment, kLeastAlignment);
  // A block lies at a multiple of its size, and rounding to a class keeps the alignment.
  size = round_up(std::max<size_t>(size, 1), alignment);
  const int step_shift = std::bit_width(size - 1) - 1 - std::countr_zero(kClassesPerDoubling);
  const size_t steps = ((size - 1) >> step_shift) + 1;
  const size_t size_class = step_shift * kClassesPerDoubling + steps - 1;

  Chunk* chunk = with_room_[size_class].find(
      [&](const Chunk& candidate) { return (candidate.range.begin & (alignment - 1)) == 0; });
  // A block that will not be kept for reuse gains nothing from being rounded up to its class.
  const size_t block_size = size > kMostIdleBytes ? size : steps << step_shift;
  if (!chunk) chunk = add_chunk(size_class, block_size, alignment);
  return chunk ? take_block(*chunk) : nullptr;
}

inline void* Pool::take_block(Chunk& chunk) {
  if (chunk.live_blocks++ == 0) {
    idle_.remove(chunk);
    idle_bytes_ -= chunk.range.size();
  }
  if (chunk.full()) with_room_[chunk.size_class].remove(chunk);
  size_t index = chunk.live.size();
  if (chunk.freed.empty()) {
    chunk.live.push_back(1);
  } else {
    index = chunk.freed.back();
    chunk.freed.pop_back();
    chunk.live[index] = 1;
  }
  return pointer_to(chunk.range.begin + index * chunk.block_size);
}

size_t Pool::deallocate(void* block) {
  const std::lock_guard guard(lock_);
  Chunk* chunk = by_granule_.find(address_of(block) / kGranule);
  if (!chunk) return 0;
  const size_t block_size = chunk->block_size;
  const size_t offset = address_of(block) - chunk->range.begin;
  const size_t index = offset == 0 ? 0 : offset / block_size;
  if (index * block_size != offset || index >= chunk->live.size() || chunk->live[index] == 0) {
    return 0;
  }
  if (chunk->full()) with_room_[chunk->size_class].push_back(*chunk);
  chunk->live[index] = 0;
  chunk->freed.push_back(index);
  if (--chunk->live_blocks == 0) {
    idle_.push_back(*chunk);
    idle_bytes_ += chunk->range.size();
    if (chunk->range.size() > kMostIdleBytes) remove_chunk(*chunk);
    while (idle_bytes_ > kMostIdleBytes) remove_chunk(*idle_.front());
  }
  return block_size;
}

bool Pool::contains(Range range) {
  const std::lock_guard guard(lock_);
  const Chunk* chunk = by_granule_.find(range.begin / kGranule);
  return chunk != nullptr && chunk->range.contains(range);
}

[[gnu::noinline]] Pool::Chunk* Pool::add_chunk(size_t size_class, size_t block_size,
                                               size_t alignment) {
  const size_t size = block_size > kGranule / 2 ? round_up(block_size, page_size()) : kGranule;
  const Range range = map_aligned(size, std::max(alignment, kGranule));
  if (range.empty()) return nullptr;
  auto* chunk = new Chunk;
  chunk->range = range;
  chunk->block_size = block_size;
  chunk->size_class = size_class;
  for (uintptr_t at = range.begin; at < range.end; at += kGranule) {
    by_granule_.insert(at / kGranule, chunk);
  }
  with_room_[size_class].push_back(*chunk);
  idle_.push_back(*chunk);
  idle_bytes_ += size;
  return chunk;
}

[[gnu::noinline]] void Pool::remove_chunk(Chunk& chunk) {
  with_room_[chunk.size_class].remove(chunk);
  idle_.remove(chunk);
  idle_bytes_ -= chunk.range.size();
  for (uintptr_t at = chunk.range.begin; at < chunk.range.end; at += kGranule) {
    by_granule_.erase(at / kGranule);
  }
  release(chunk.range);
  delete &chunk;
}

}  // namespace pinion::cache
