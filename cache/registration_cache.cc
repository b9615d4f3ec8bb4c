#include "cache/registration_cache.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "base/counters.h"
#include "base/locked_memory.h"
#include "base/log.h"
#include "trace/accounted.h"
#include "trace/recorder.h"

namespace pinion::cache {
namespace {

using trace::Action;
using trace::Reason;

Clock::time_point now_if_traced() { return trace::recorder() ? Clock::now() : Clock::time_point{}; }

// Scrambled, because buffers often lie at regular distances, and their keys would then collide.
uint64_t hint_key(Range buffer) { return scramble(buffer.begin); }

bool serves(const Region* region, Range buffer, Access access) {
  return region && region->cached && region->pages.contains(buffer) &&
         (region->access & access) == access;
}

}  // namespace

Limits Limits::for_this_node(int local_ranks, size_t lane_bytes) {
  constexpr size_t kMostRegions = 65536;
  size_t bytes = sysconf(_SC_PHYS_PAGES) * page_size() / 2 / local_ranks;
  if (const auto locked = locked_memory_limit()) {
    // A quarter of what the lane leaves of `ulimit -l` stays free for the native MPI, which aborts
    // when it cannot pin.
    const size_t rest = *locked - std::min(*locked, lane_bytes);
    bytes = std::min(bytes, rest / 4 * 3);
  }
  return {bytes, kMostRegions};
}

RegistrationCache::RegistrationCache(Registrar& registrar, Watcher& watcher, Limits limits)
    : registrar_(registrar), watcher_(watcher), limits_(limits) {}

RegistrationCache::~RegistrationCache() {
  for (Region& region : storage_) {
    if (!region.pages.empty()) unpin(region);
  }
}

void RegistrationCache::trace_limits() const {
  if (trace::Recorder* recorder = trace::recorder()) {
    recorder->note("cache_max_bytes", std::to_string(limits_.bytes));
    recorder->note("cache_max_regions", std::to_string(limits_.regions));
  }
}

// On mlx5 a registration and its end are thought to take as long as copying this much twice. Under
// PINION_DEREG=eager the user has asked for a registration for each transfer.
Region* RegistrationCache::acquire_if_it_pays(Range buffer, Access access) {
  constexpr size_t kWorthPinningOnce = 256 * kKiB;
  return acquire(buffer, access,
                 watcher_.end_of_uncached() == Reason::kEager ? 0 : kWorthPinningOnce);
}

Region* RegistrationCache::acquire(Range buffer, Access access, size_t least_uncached) {
  const bool settled = watcher_.settle();
  collect();
  if (!settled) [[unlikely]]
    return pin_once(buffer, access, least_uncached);
  Region* region = hints_.find(hint_key(buffer));
  if (serves(region, buffer, access)) [[likely]]
    return use(*region);
  region = acquire_slowly(buffer, access, least_uncached);
  if (region && region->cached && !auditor_) remember(buffer, *region);
  return region;
}

void RegistrationCache::remember(Range buffer, Region& region) {
  constexpr size_t kHintsPerRegion = 4;
  constexpr size_t kSpareHints = 4096;
  if (hints_.size() > kHintsPerRegion * by_start_.size() + kSpareHints) hints_ = {};
  hints_.insert(hint_key(buffer), &region);
}

Region* RegistrationCache::use(Region& region) {
  counters.cache_hits.add();
  if (region.users++ == 0) idle_.remove(region);
  return &region;
}

Region* RegistrationCache::find_covering(Range buffer) const {
  const auto after = by_start_.upper_bound(buffer.begin);
  if (after == by_start_.begin()) return nullptr;
  Region* region = std::prev(after)->second;
  return region->pages.contains(buffer) ? region : nullptr;
}

template <class Visit>
void RegistrationCache::for_each_touching(Range range, Visit visit) const {
  auto at = by_start_.lower_bound(range.begin);
  while (at != by_start_.begin() && std::prev(at)->second->pages.end >= range.begin) --at;
  while (at != by_start_.end() && at->first <= range.end) visit(*(at++)->second);
}

// A merge pins the neighbour's pages anew. So a large neighbour is taken in only by a region of a
// like size, and the work for all slices of an array stays nearly linear.
RegistrationCache::Wish RegistrationCache::with_neighbours(Range buffer, Wish wish) const {
  const size_t always = std::max(kMiB, 16 * buffer.size());
  const bool grows = watcher_.lets_regions_grow();
  std::optional<Range> home;
  for (Range before; before != wish.pages;) {
    before = wish.pages;
    for_each_touching(before, [&](const Region& other) {
      const Range both{std::min(wish.pages.begin, other.pages.begin),
                       std::max(wish.pages.end, other.pages.end)};
      if (both != wish.pages) {
        if (!grows || other.users > 0 || both.size() > limits_.bytes / 2 ||
            other.pages.size() > std::max(always, 2 * wish.pages.size())) {
          return;
        }
        if (!home) home = watcher_.home_of(buffer);
        if (!home->contains(other.pages)) return;
      }
      wish = {both, static_cast<Access>(wish.access | other.access)};
    });
  }
  // A buffer that is sent is often received into next.
  if (grows) wish.access |= kLocalWrite;
  return wish;
}

[[gnu::noinline]] Region* RegistrationCache::acquire_slowly(Range buffer, Access access,
                                                            size_t least_uncached) {
  Region* covering = find_covering(buffer);
  while (auditor_ && serves(covering, buffer, access) && !auditor_->approves(*covering, buffer)) {
    retire(*covering, Reason::kUnmap);
    covering = find_covering(buffer);
  }
  if (serves(covering, buffer, access)) return use(*covering);

  if (!covering && !watcher_.watch(buffer)) return pin_once(buffer, access, least_uncached);
  const Wish exact{buffer.rounded_out(page_size()), access};
  const Wish wish = with_neighbours(buffer, {covering ? covering->pages : exact.pages, access});
  const Reason reason = covering ? Reason::kMoreRights : Reason::kFirstUse;
  const auto retire_within = [this](Range pages) {
    for_each_touching(pages, [&](Region& inner) {
      if (pages.contains(inner.pages)) retire(inner, Reason::kReplaced);
    });
  };
  // The old regions go first only if there is no room for both: the new one may be refused, since
  // the program may have protected some of the pages.
  if (pinned_bytes_ + wish.pages.size() > limits_.bytes || pinned_regions_ >= limits_.regions) {
    retire_within(wish.pages);
  }
  Region* region = pin(buffer, wish, reason, wish != exact);
  if (!region && wish != exact) {
    if (find_covering(buffer)) return pin_once(buffer, access, least_uncached);
    region = pin(buffer, exact, reason);
  }
  if (!region) return nullptr;
  retire_within(region->pages);
  region->cached = true;
  by_start_[region->pages.begin] = region;
  if (auditor_) auditor_->on_pinned(*region);
  return region;
}

[[gnu::noinline]] Region* RegistrationCache::pin_once(Range buffer, Access access, size_t least) {
  if (buffer.size() < least) return nullptr;
  Region* region = pin(buffer, {buffer.rounded_out(page_size()), access}, Reason::kOneTransfer);
  if (region) region->ending = watcher_.end_of_uncached();
  return region;
}

Region* RegistrationCache::pin(Range buffer, Wish wish, Reason reason, bool fallback) {
  const Range pages = wish.pages;
  const Access access = wish.access;
  const trace::Accounted accounted;
  const auto memory = trace::recorder() ? watcher_.memory_of(pages) : trace::Memory::kUnknown;
  Clock::time_point start = now_if_traced();
  const auto record = [&](Action action, Reason why, const Region* region, int error) {
    if (trace::Recorder* recorder = trace::recorder()) {
      recorder->record(
          {action, why, memory, trace::Owner::kPinion, start, region, pages, buffer, error});
    }
  };
  const auto evict = [&] {
    const bool evicted = evict_one();
    if (evicted) start = now_if_traced();  // The eviction is timed as an event of its own.
    return evicted;
  };
  const auto refuse = [&](Reason why, const char* cause, int error = 0) -> Region* {
    if (fallback) return nullptr;
    record(Action::kRefusal, why, nullptr, error);
    counters.registration_failures.add_shared();
    log(LogLevel::kDebug, "copying instead of pinning %zu bytes: %s", pages.size(), cause);
    return nullptr;
  };
  if (pages.size() > limits_.bytes)
    return refuse(Reason::kOverLimit, "more than PINION_CACHE_MAX_BYTES");
  while (pinned_bytes_ + pages.size() > limits_.bytes || pinned_regions_ >= limits_.regions) {
    if (!evict()) return refuse(Reason::kCacheFull, "the cache is full of regions in use");
  }
  std::optional<Registration> registration;
  while (!(registration = registrar_.register_pages(pages, access))) {
    const int error = errno;
    if (error != ENOMEM || !evict()) return refuse(Reason::kSystem, std::strerror(error), error);
  }
  counters.registrations.add_shared();
  pinned_bytes_ += pages.size();
  ++pinned_regions_;

  if (spare_.empty()) spare_.push_back(&storage_.emplace_back());
  Region* region = spare_.back();
  spare_.pop_back();
  *region = {pages, *registration, 1, access, false, memory, Reason::kFinalize, {}, {}};
  record(Action::kRegister, reason, region, 0);
  return region;
}

void RegistrationCache::release(Region& region) {
  if (--region.users > 0) return;
  if (region.cached) {
    idle_.push_back(region);
  } else {
    unpin(region);
  }
}

void RegistrationCache::invalidate(Range range, Reason reason) {
  if (range == Range::everything()) reason = Reason::kFlush;
  auto at = by_start_.lower_bound(range.begin);
  while (at != by_start_.begin() && std::prev(at)->second->pages.end > range.begin) --at;
  while (at != by_start_.end() && at->first < range.end) {
    counters.invalidations.add_shared();
    retire(*(at++)->second, reason, range);
  }
}

bool RegistrationCache::evict_one() {
  if (idle_.empty()) return false;
  counters.evictions.add_shared();
  retire(*idle_.front(), Reason::kEviction);
  return true;
}

void RegistrationCache::retire(Region& region, Reason reason, Range released) {
  region.ending = reason;
  region.released = {std::max(released.begin, region.pages.begin),
                     std::min(released.end, region.pages.end)};
  by_start_.erase(region.pages.begin);
  region.cached = false;
  if (region.users > 0) return;
  idle_.remove(region);
  unpin(region);
}

void RegistrationCache::unpin(Region& region) {
  const Clock::time_point start = now_if_traced();
  registrar_.deregister(region.registration);
  if (trace::Recorder* recorder = trace::recorder()) {
    recorder->record({Action::kDeregister, region.ending, region.memory, trace::Owner::kPinion,
                      start, &region, region.pages, region.released});
  }
  if (auditor_) auditor_->on_unpinned(region);
  counters.deregistrations.add_shared();
  pinned_bytes_ -= region.pages.size();
  --pinned_regions_;
  region = {};
  spare_.push_back(&region);
}

}  // namespace pinion::cache
