#include "cache/heap/arena.h"

#include <algorithm>

#include "base/log.h"
#include "base/system.h"

namespace pinion::cache::heap {
namespace {

class RawPages final : public std::pmr::memory_resource {
  void* do_allocate(size_t size, size_t) override {
    void* pages = raw_map(size);
    if (pages == nullptr) fatal("out of memory for the shared heap's records");
    return pages;
  }
  void do_deallocate(void* pages, size_t size, size_t) override {
    raw_unmap(Range::of(pages, size));
  }
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }
};

// Never destroyed: programs free blocks from their own destructors.
RawPages* raw_pages() {
  static auto* pages = new RawPages;
  return pages;
}

}  // namespace

Arena::Arena()
    : nodes_(raw_pages()),
      by_size_{decltype(by_size_)::value_type(&nodes_), decltype(by_size_)::value_type(&nodes_)} {}

Arena::Extents::iterator Arena::around(uintptr_t address) {
  auto place = extents_.upper_bound(address);
  if (place == extents_.begin()) return extents_.end();
  return (--place)->second.range.contains(address) ? place : extents_.end();
}

void Arena::insert_free(Range range, State state) {
  if (range.empty()) return;
  Extent& extent = extents_.try_emplace(range.begin, Extent{range, state}).first->second;
  by_size_[state].emplace(range.size(), range.begin);
  if (state != kIdle) return;
  idle_.push_back(extent);
  idle_bytes_ += range.size();
}

void Arena::erase_free(Extents::iterator place) {
  Extent& extent = place->second;
  by_size_[extent.state].erase({extent.range.size(), extent.range.begin});
  if (extent.state == kIdle) {
    idle_.remove(extent);
    idle_bytes_ -= extent.range.size();
  }
  extents_.erase(place);
}

void Arena::carve(Range part) {
  const auto place = around(part.begin);
  const Extent whole = place->second;
  erase_free(place);
  insert_free({whole.range.begin, part.begin}, whole.state);
  insert_free({part.end, whole.range.end}, whole.state);
}

void Arena::add(Range range, State state) {
  if (range.empty()) return;
  for (const uintptr_t beside : {range.begin - 1, range.end}) {
    const auto place = around(beside);
    if (place == extents_.end() || place->second.state != state) continue;
    const Range other = place->second.range;
    range = {std::min(range.begin, other.begin), std::max(range.end, other.end)};
    erase_free(place);
  }
  insert_free(range, state);
}

Arena::Extent* Arena::allocate(size_t size, size_t alignment, State from) {
  // The first look finds the place of a freed block of this size, and the second cannot miss.
  for (const size_t least : {size, size + alignment}) {
    const auto found = by_size_[from].lower_bound({least, 0});
    if (found == by_size_[from].end()) break;
    const auto [room, start] = *found;
    const Range block{round_up(start, alignment), round_up(start, alignment) + size};
    if (block.end > start + room) continue;
    carve(block);
    return &extents_.try_emplace(block.begin, Extent{block, kLive}).first->second;
  }
  return nullptr;
}

Arena::Extent* Arena::block_around(uintptr_t address) {
  const auto place = around(address);
  return place != extents_.end() && place->second.state == kLive ? &place->second : nullptr;
}

uintptr_t Arena::end_of_room_after(const Extent& block) const {
  uintptr_t end = block.range.end;
  for (auto next = extents_.find(end);
       next != extents_.end() && next->first == end && next->second.state != kLive; ++next) {
    end = next->second.range.end;
  }
  return end;
}

void Arena::extend(Extent& block, uintptr_t end) {
  while (block.range.end < end) {
    const uintptr_t next_end = extents_.find(block.range.end)->second.range.end;
    const Range part{block.range.end, std::min(next_end, end)};
    carve(part);
    block.range.end = part.end;
  }
}

Range Arena::remove(Extent& block) {
  const Range range = block.range;
  extents_.erase(range.begin);
  return range;
}

Range Arena::remove_oldest(size_t size) {
  if (idle_.empty()) return {};
  Range part = idle_.front()->range;
  // From its end, since blocks are taken from the start.
  if (part.size() > size)
    part.begin = std::max(part.begin, round_down(part.end - size, page_size()));
  carve(part);
  const Range pages = part.rounded_out(page_size());
  for (const Range edge : {Range{pages.begin, part.begin}, Range{part.end, pages.end}}) {
    const auto place = edge.empty() ? extents_.end() : around(edge.begin);
    if (place == extents_.end() || place->second.state != kEmpty) continue;
    if (!place->second.range.contains(edge)) continue;
    carve(edge);
    part = {std::min(part.begin, edge.begin), std::max(part.end, edge.end)};
  }
  return part;
}

}  // namespace pinion::cache::heap
