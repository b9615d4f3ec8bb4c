#include "check/page_audit.h"

#include "trace/current_call.h"

namespace pinion::check {
namespace {

SpanIndex<PageAudit::Pin>* pinned_spans = nullptr;  // Never destroyed: hooks fire after exit.

// Compares two entries of /proc/self/pagemap. A swapped page has not moved: reclaim may unmap a
// pinned page into the swap cache, from which the same page comes back.
bool has_moved(uint64_t before, uint64_t now) {
  constexpr uint64_t kPresent = uint64_t{1} << 63;
  constexpr uint64_t kSwapped = uint64_t{1} << 62;
  constexpr uint64_t kFrame = (uint64_t{1} << 55) - 1;
  if ((before & kPresent) == 0 || (now & kSwapped) != 0) return false;
  return (now & kPresent) == 0 || (before & kFrame) != (now & kFrame);
}

}  // namespace

void PageAudit::prepare() { pinned_spans = new SpanIndex<Pin>; }

void PageAudit::before_release(Range range, const char* function) {
  if (!pinned_spans->any_of(range, [](const Pin&) { return true; })) return;
  const Site site = Site::here(function);
  pinned_spans->any_of(range, [&](Pin& pin) {
    const Range before = pin.released.empty() ? range : pin.released;
    pin.released = {std::min(before.begin, range.begin), std::max(before.end, range.end)};
    pin.release = site;
    return false;
  });
}

void PageAudit::on_pinned(const cache::Region& region) {
  Pin& pin = pins_[&region];
  pin.site = Site::here(trace::current_call.name);
  pin.page_map = read_page_map(region.pages);
  pin.entry = pinned_spans->add(region.pages, pin);
}

void PageAudit::on_unpinned(const cache::Region& region) {
  if (auto node = pins_.extract(&region)) pinned_spans->remove(node.mapped().entry);
}

bool PageAudit::approves(const cache::Region& region, Range buffer) {
  const Pin& pin = pins_[&region];
  const auto hit = [] { return Frame{"hit in", Site::here(trace::current_call.name)}; };
  Site release;
  if (pinned_spans->any_of(buffer, [&](const Pin& each) {
        release = each.release;
        return &each == &pin && each.released.overlaps(buffer);
      })) {
    report(Fault::kPagesMoved, {{"registered in", pin.site}, {"released by", release}, hit()},
           "Pinion's cache held the %zu bytes at %p although their pages were released",
           buffer.size(), pointer_to(buffer.begin));
    return false;
  }
  const Range pages = buffer.rounded_out(page_size());
  const std::vector<uint64_t> now = read_page_map(pages);
  const size_t first = (pages.begin - region.pages.begin) / page_size();
  for (size_t i = 0; i < now.size() && first + i < pin.page_map.size(); ++i) {
    if (!has_moved(pin.page_map[first + i], now[i])) continue;
    report(Fault::kPagesMoved, {{"registered in", pin.site}, hit()},
           "Pinion's cache held the %zu bytes at %p although the page at %p has moved",
           buffer.size(), pointer_to(buffer.begin), pointer_to(pages.begin + i * page_size()));
    return false;
  }
  return true;
}

std::vector<uint64_t> PageAudit::read_page_map(Range pages) const {
  std::vector<uint64_t> entries(pages.size() / page_size());
  const ssize_t got = pread(page_map_.get(), entries.data(), entries.size() * sizeof entries[0],
                            pages.begin / page_size() * sizeof entries[0]);
  entries.resize(std::max<ssize_t>(got, 0) / sizeof entries[0]);
  return entries;
}

}  // namespace pinion::check
