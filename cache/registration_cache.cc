#include "cache/registration_cache.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "base/counters.h"
#include "base/log.h"

namespace pinion::cache {
namespace {

// Buffers often lie at regular distances, which would crowd the table.
uint64_t hint_key(Range buffer) { return scramble(buffer.begin); }

bool serves(const Region* region, Range buffer, Access access) {
  return region && region->cached && region->pages.contains(buffer) &&
         (region->access & access) == access;
}

}  // namespace

Limits Limits::for_this_node(int local_ranks, size_t lane_bytes) {
  constexpr size_t kRegionsPerNode = 65536;  // Adapters have room for a few times as many.
  constexpr size_t kFewestRegions = 1024;
  size_t bytes = sysconf(_SC_PHYS_PAGES) * page_size() / 2 / local_ranks;
  rlimit locked{};
  if (getrlimit(RLIMIT_MEMLOCK, &locked) == 0 && locked.rlim_cur != RLIM_INFINITY) {
    // A quarter of the rest stays free for the host MPI, which aborts when it cannot pin.
    const size_t rest = locked.rlim_cur - std::min<size_t>(locked.rlim_cur, lane_bytes);
    bytes = std::min(bytes, rest / 4 * 3);
  }
  return {bytes, std::max(kFewestRegions, kRegionsPerNode / local_ranks)};
}

RegistrationCache::RegistrationCache(Registrar& registrar, Watcher& watcher, Limits limits)
    : registrar_(registrar), watcher_(watcher), limits_(limits) {}

RegistrationCache::~RegistrationCache() {
  for (Region& region : storage_) {
    if (!region.pages.empty()) unpin(region);
  }
}

Region* RegistrationCache::acquire(Range buffer, Access access) {
  const bool settled = watcher_.settle();
  collect();
  if (!settled) [[unlikely]]
    return pin(buffer.rounded_out(page_size()), access);
  Region* region = hints_.find(hint_key(buffer));
  if (serves(region, buffer, access)) [[likely]]
    return use(*region);
  region = acquire_slowly(buffer, access);
  if (region && region->cached) remember(buffer, *region);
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

[[gnu::noinline]] Region* RegistrationCache::acquire_slowly(Range buffer, Access access) {
  Region* covering = find_covering(buffer);
  if (serves(covering, buffer, access)) return use(*covering);

  const Range exact = buffer.rounded_out(page_size());
  if (!covering && !watcher_.watch(buffer)) return pin(exact, access);

  // The new region replaces those inside it, and takes over their rights.
  const Range pages = covering ? covering->pages : exact;
  Access rights = access;
  for (auto at = by_start_.lower_bound(pages.begin);
       at != by_start_.end() && at->second->pages.end <= pages.end;) {
    Region& inner = *(at++)->second;
    rights |= inner.access;
    retire(inner);
  }
  Region* region = pin(pages, rights);
  if (!region) {  // The program may have protected some of those pages since.
    return pages == exact && rights == access ? nullptr : pin(exact, access);
  }
  region->cached = true;
  by_start_[pages.begin] = region;
  return region;
}

Region* RegistrationCache::pin(Range pages, Access access) {
  const auto refuse = [&](const char* cause) -> Region* {
    counters.registration_failures.add();
    log(LogLevel::kDebug, "copying instead of pinning %zu bytes: %s", pages.size(), cause);
    return nullptr;
  };
  if (pages.size() > limits_.bytes) return refuse("more than PINION_CACHE_MAX_BYTES");
  while (pinned_bytes_ + pages.size() > limits_.bytes || pinned_regions_ >= limits_.regions) {
    if (!evict_one()) return refuse("the cache is full of regions in use");
  }
  std::optional<Registration> registration;
  while (!(registration = registrar_.register_pages(pages, access))) {
    const int error = errno;
    if (error != ENOMEM || !evict_one()) return refuse(std::strerror(error));
  }
  counters.registrations.add();
  pinned_bytes_ += pages.size();
  ++pinned_regions_;

  if (spare_.empty()) spare_.push_back(&storage_.emplace_back());
  Region* region = spare_.back();
  spare_.pop_back();
  *region = {pages, *registration, 1, access, false, {}};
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

void RegistrationCache::invalidate(Range range) {
  auto at = by_start_.lower_bound(range.begin);
  while (at != by_start_.begin() && std::prev(at)->second->pages.end > range.begin) --at;
  while (at != by_start_.end() && at->first < range.end) {
    counters.invalidations.add();
    retire(*(at++)->second);
  }
}

bool RegistrationCache::evict_one() {
  if (idle_.empty()) return false;
  counters.evictions.add();
  retire(*idle_.front());
  return true;
}

void RegistrationCache::retire(Region& region) {
  by_start_.erase(region.pages.begin);
  region.cached = false;
  if (region.users > 0) return;
  idle_.remove(region);
  unpin(region);
}

void RegistrationCache::unpin(Region& region) {
  registrar_.deregister(region.registration);
  counters.deregistrations.add();
  pinned_bytes_ -= region.pages.size();
  --pinned_regions_;
  region = {};
  spare_.push_back(&region);
}

}  // namespace pinion::cache
