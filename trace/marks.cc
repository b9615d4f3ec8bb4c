#include "trace/marks.h"

namespace pinion::trace {

void MarkCell::store(const Mark& mark) {
  uint64_t version = version_.load();
  if (version % 2 != 0 || !version_.compare_exchange_strong(version, version + 1)) return;
  const auto words = std::bit_cast<Words>(mark);
  for (size_t i = 0; i < words.size(); ++i) words_[i].store(words[i], std::memory_order_release);
  version_.store(version + 2, std::memory_order_release);
}

Mark MarkCell::load() const {
  const uint64_t version = version_.load(std::memory_order_acquire);
  if (version == 0 || version % 2 != 0) return {};
  Words words;
  for (size_t i = 0; i < words.size(); ++i) words[i] = words_[i].load(std::memory_order_acquire);
  return version_.load(std::memory_order_relaxed) == version ? std::bit_cast<Mark>(words) : Mark{};
}

void MarkIndex::add(const Mark& mark) {
  levels_.fetch_or(uint64_t{1} << level_of(mark.range.size()));
  cells_[place(mark.range)].store(mark);
}

void MarkIndex::remove(Range range) {
  if (find(range)) cells_[place(range)].store({});
}

std::optional<Mark> MarkIndex::find(Range range) const {
  const Mark mark = cells_[place(range)].load();
  return mark.range == range ? std::optional(mark) : std::nullopt;
}

std::optional<Mark> MarkIndex::find(uintptr_t address, size_t least_size) const {
  std::optional<Mark> latest;
  uint64_t levels = levels_.load() & UINT64_MAX << level_of(least_size);
  for (; levels != 0; levels &= levels - 1) {
    const int level = std::countr_zero(levels);
    for (const uintptr_t back : {0, 1, 2}) {
      const Mark mark = cells_[place((address >> level) - back, level)].load();
      if (mark.range.contains(address) && (!latest || mark.stamp > latest->stamp)) latest = mark;
    }
  }
  return latest;
}

std::optional<Mark> MarkRing::find(Range range, uint64_t stamp,
                                   bool (*is_final)(const Mark&)) const {
  std::optional<Mark> found;
  const uint64_t count = count_.load();
  for (uint64_t back = 1; back <= std::min<uint64_t>(count, cells_.size()); ++back) {
    const Mark mark = cells_[(count - back) % cells_.size()].load();
    if (mark.range.empty()) continue;
    if (mark.stamp <= stamp) break;
    if (mark.range.overlaps(range) && (!found || is_final(mark))) found = mark;
  }
  return found;
}

}  // namespace pinion::trace
