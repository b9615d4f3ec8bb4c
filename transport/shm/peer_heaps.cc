#include "transport/shm/peer_heaps.h"

#include <sys/mman.h>

#include <bit>
#include <numeric>

#include "base/log.h"

namespace pinion::transport::shm {
namespace {

using cache::heap::Area;
using cache::heap::Heap;

// The keys of shared memory. Those from the second on name a place in the owner's HeapNotice.
constexpr uint64_t kContiguous = 1;
constexpr uint64_t kFirstScattered = 2;
// More bits of a contiguous one: the copy's time is wanted, and the data seems unchanged.
constexpr uint64_t kTimed = MappedMemory::kToBeWritten << 1;
constexpr uint64_t kUnchanged = MappedMemory::kToBeWritten << 2;

uint64_t place_of(RemoteMemory memory) { return memory.key % MappedMemory::kToBeWritten; }

void copy_past_caches(std::byte* to, const std::byte* from, size_t size) {
  const size_t head = std::min(round_up(address_of(to), kCacheLine) - address_of(to), size);
  const size_t tail = head + round_down(size - head, kCacheLine);
  std::memcpy(to, from, head);
  copy_by(CopyRoutine::kPastCaches, to + head, from + head, tail - head);
  std::memcpy(to + tail, from + tail, size - tail);
  end_copies_past_caches();
}

// Whatever has no gap of a whole page is populated as one range.
void populate(Area& area, const Strides& strides, size_t level = 0) {
  const auto is_dense = [](Strides::Loop loop) { return std::abs(loop.stride) <= 4096; };
  if (std::ranges::all_of(strides.loops, is_dense)) return area.populate(strides.span());
  Strides inner = strides;
  const auto [count, stride] = std::exchange(inner.loops[level], {});
  for (size_t i = 0; i < count; ++i, inner.first += stride) populate(area, inner, level + 1);
}

}  // namespace

PeerHeaps::PeerHeaps(const Segment& segment, int own_index)
    : segment_(segment), own_notice_(segment.heap_notice(own_index)) {
  const Heap* heap = cache::heap::current();
  if (heap == nullptr) return;
  own_notice_.heap = heap->address();
  free_places_.resize(own_notice_.scattered.size());
  std::iota(free_places_.rbegin(), free_places_.rend(), 0);
}

PeerHeaps::~PeerHeaps() {
  for (const Other& other : by_peer_) {
    for (const Range view : other.views) {
      if (!view.empty()) munmap(pointer_to(view.begin), view.size());
    }
  }
}

void PeerHeaps::add(Peer peer, int index, const RingWriter& out, const RingReader& in,
                    bool can_be_reached) {
  by_peer_.resize(peer + 1);
  by_peer_[peer] = {&segment_.heap_notice(index), &out.heap_report(), &in.heap_report(),
                    can_be_reached};
}

RemoteMemory PeerHeaps::share(Peer with, const Buffer& buffer, size_t size) {
  Heap* heap = cache::heap::current();
  if (heap == nullptr) return {};
  const Other& other = by_peer_[with];
  if (!other.can_be_reached || other.on_own_heap->refused.load(std::memory_order_relaxed))
    return {};
  if (buffer.contiguous()) {
    const Range bytes{buffer.base, buffer.base + size};
    Area* area = heap->sharing(bytes);
    if (area == nullptr) return {};
    area->populate(bytes);
    return {buffer.base, kContiguous};
  }
  const std::optional<Strides> strides = buffer.layout->as_strides(buffer.base);
  Area* area = strides && !free_places_.empty() ? heap->sharing(strides->span()) : nullptr;
  if (area == nullptr) return {};
  // A short message for a long receive must not make the rest of its pages.
  Strides used = *strides;
  const size_t per_step = buffer.size / used.loops[0].count;
  used.loops[0].count = (size + per_step - 1) / per_step;
  populate(*area, used);
  const uint16_t place = free_places_.back();
  free_places_.pop_back();
  own_notice_.scattered[place] = *strides;
  return {0, kFirstScattered + place};
}

// Eager packets go past the caches too where that pays. For a short message, their second copy
// costs less than the receiver's answer would.
RemoteMemory PeerHeaps::share_source(Peer with, const Buffer& buffer, bool may_be_eager) {
  constexpr size_t kLeastToWrite = 32 * kKiB;
  RemoteMemory shared = share(with, buffer, buffer.size);
  if (shared.key != kContiguous) return shared;
  Other& other = by_peer_[with];
  const bool unchanged = changes_.seems_unchanged({buffer.base, buffer.base + buffer.size});
  const auto [writes, is_timed, is_proven] =
      other.policy.choose(buffer.size, unchanged, other.on_own_heap->read_costs);
  if (may_be_eager && buffer.size < kLeastToWrite && writes && is_proven && !is_timed) return {};
  shared.key |=
      (writes ? kToBeWritten : 0) | (is_timed ? kTimed : 0) | (unchanged ? kUnchanged : 0);
  return shared;
}

void PeerHeaps::withdraw(RemoteMemory shared) {
  if (place_of(shared) >= kFirstScattered) free_places_.push_back(shared.key - kFirstScattered);
}

std::optional<Buffer> PeerHeaps::view(Peer owner, RemoteMemory memory, size_t size) {
  Other& other = by_peer_[owner];
  if (place_of(memory) == kContiguous) {
    const uintptr_t start = map(other, {memory.address, memory.address + size});
    return start != 0 ? std::optional(Buffer{start, size, nullptr}) : std::nullopt;
  }
  if (memory.key - kFirstScattered >= other.notice->scattered.size()) return std::nullopt;
  const Strides strides = other.notice->scattered[memory.key - kFirstScattered];
  const Range span = strides.span();
  const uintptr_t start = map(other, span);
  Layout::Ref layout = Layout::of(strides);
  if (start == 0 || layout->size() < size) return std::nullopt;
  return Buffer{start + (strides.first - span.begin), size, std::move(layout)};
}

void PeerHeaps::read(Peer from, RemoteMemory shared, const Buffer& view, const Buffer& target,
                     size_t position, size_t size) {
  const bool is_timed = (shared.key & kTimed) != 0 && target.contiguous();
  const Clock::time_point start = is_timed ? Clock::now() : Clock::time_point();
  view.copy_to(target, position, size);
  if (!is_timed) return;
  HeapPolicy::report_read(by_peer_[from].on_its_heap->read_costs, view.size,
                          (shared.key & kUnchanged) != 0, size, Clock::now() - start);
}

void PeerHeaps::write(Peer to, RemoteMemory shared, const Buffer& source, const Buffer& view,
                      size_t position, size_t size) {
  // A read fault maps the pages around it too, and a write fault only its own.
  constexpr size_t kFaultAround = 64 * kKiB;
  for (size_t done = 0; view.contiguous() && done < size; done += kFaultAround) {
    (void)*reinterpret_cast<const volatile char*>(view.base + position + done);
  }
  if ((shared.key & kToBeWritten) == 0 || size < source.size || !view.contiguous()) {
    return source.copy_to(view, position, size);
  }
  const Clock::time_point start = Clock::now();
  copy_past_caches(pointer_to(view.base), pointer_to(source.base), size);
  by_peer_[to].policy.note_write(size, (shared.key & kUnchanged) != 0, Clock::now() - start);
}

uintptr_t PeerHeaps::map(Other& other, Range range) {
  const cache::heap::HeapAddress& heap = other.notice->heap;
  const Range whole{heap.base, heap.base + heap.file_size};
  if (range.empty() || !whole.contains(range)) return 0;
  const size_t arena = (range.begin - heap.base) / heap.arena_size;
  const size_t start = range.begin - heap.base - arena * heap.arena_size;
  if (arena >= other.views.size()) other.views.resize(arena + 1);
  Range& view = other.views[arena];
  if (start + range.size() > view.size()) [[unlikely]] {
    if (other.on_its_heap->refused.load(std::memory_order_relaxed)) return 0;
    if (!widen(view, heap, arena * heap.arena_size, start + range.size())) {
      other.on_its_heap->refused.store(true, std::memory_order_relaxed);
      return 0;
    }
  }
  return view.begin + start;
}

// A view belongs in no core dump of this rank's, and in no child.
bool PeerHeaps::widen(Range& view, const cache::heap::HeapAddress& heap, size_t offset,
                      size_t size) {
  constexpr size_t kLeastView = 64 * kMiB;
  if (cache::heap::has_address_space_limit()) return false;
  size = std::max(std::bit_ceil(size), kLeastView);
  void* start = MAP_FAILED;
  if (!view.empty()) {
    start = mremap(pointer_to(view.begin), view.size(), size, MREMAP_MAYMOVE);
  } else if (const auto file = heap.file.open()) {
    // Under mlockall, an accessible mapping would make all of the peer's pages at once.
    start = mmap(nullptr, size, PROT_NONE, MAP_SHARED, (*file).get(), offset);
    if (start != MAP_FAILED &&
        (munlock(start, size) != 0 || mprotect(start, size, PROT_READ | PROT_WRITE) != 0)) {
      munmap(std::exchange(start, MAP_FAILED), size);
    }
  } else {
    log(LogLevel::kInfo, "cannot map a peer's heap: %s", file.failure().reason.c_str());
  }
  if (start == MAP_FAILED) return false;
  madvise(start, size, MADV_DONTDUMP);
  madvise(start, size, MADV_DONTFORK);
  view = Range::of(start, size);
  return true;
}

}  // namespace pinion::transport::shm
