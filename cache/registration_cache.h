// Keeps memory registered between transfers, and never hands out a registration whose pages may
// have changed.
//
// No cached region lies inside another, so regions sorted by start are sorted by end too. A new
// region takes in the idle ones that it overlaps or touches. It never bridges a gap: a release of
// pages that no region covers may have been reported already, and yet be still to come. A region
// that is invalidated while in use leaves the cache at once and is deregistered when its last user
// is done.
//
// Not thread-safe: the engine's lock covers the cache of host memory, and DeviceRegions locks its
// own. The hook on cudaFree invalidates without the engine's lock, and the caches share their
// counters, so all counts but that of hits are atomic.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "base/list.h"
#include "base/pointer_map.h"
#include "base/range.h"
#include "trace/format.h"

namespace pinion::cache {

// Rights beyond local reading, which every registration has.
using Access = uint8_t;
constexpr Access kLocalWrite = 1;
constexpr Access kRemoteRead = 2;

struct Registration {
  void* handle = nullptr;
  uint32_t local_key = 0;
  uint32_t remote_key = 0;
  // With a second adapter, if the registrar has one.
  struct {
    void* handle = nullptr;
    uint32_t local_key = 0;
    uint32_t remote_key = 0;
  } second{};
};

// Pins pages.
class Registrar {
 public:
  virtual ~Registrar() = default;
  // On failure, errno says why.
  virtual std::optional<Registration> register_pages(Range pages, Access access) = 0;
  virtual void deregister(const Registration& registration) = 0;
};

// Knows when pages go away.
class Watcher {
 public:
  virtual ~Watcher() = default;
  // True if every later release of the pages under `buffer` will be reported.
  virtual bool watch(Range buffer) = 0;
  // Waits until the releases that have begun are reported. False if some may still be unreported.
  virtual bool settle() = 0;
  // Invalidates the reported ranges in every cache that this watcher serves. Cheap when there are
  // none.
  virtual void collect() = 0;

  // Whether regions may grow beyond what a transfer needs, and if so, within which bounds that of
  // `buffer` may: memory that is released separately is better registered separately.
  virtual bool lets_regions_grow() const { return false; }
  virtual Range home_of(Range) { return Range::everything(); }

  // For the trace: what `pages` are, and why a region that was never cached ends.
  virtual trace::Memory memory_of(Range) { return trace::Memory::kHost; }
  virtual trace::Reason end_of_uncached() const { return trace::Reason::kOneTransfer; }
};

struct Limits {
  size_t bytes;
  size_t regions;

  // The defaults for one of `local_ranks` on this node, whose lane pins `lane_bytes` itself.
  static Limits for_this_node(int local_ranks, size_t lane_bytes);
};

struct Region {
  Range pages;
  Registration registration;
  uint32_t users = 0;
  Access access = 0;
  bool cached = false;
  trace::Memory memory = trace::Memory::kUnknown;
  trace::Reason ending = trace::Reason::kFinalize;  // Why it left the cache, or never entered.
  Link<Region> idle;
  Range released;  // If a release ended the region: the part of it that was released.
};

// Checks each cache hit independently, for PINION_CHECK.
class Auditor {
 public:
  virtual ~Auditor() = default;
  virtual void on_pinned(const Region& region) = 0;
  virtual void on_unpinned(const Region& region) = 0;
  // Whether `region` still has the pages of `buffer`. If not, `buffer` is registered anew.
  virtual bool approves(const Region& region, Range buffer) = 0;
};

class RegistrationCache {
 public:
  RegistrationCache(Registrar& registrar, Watcher& watcher, Limits limits);
  RegistrationCache(const RegistrationCache&) = delete;
  RegistrationCache& operator=(const RegistrationCache&) = delete;
  ~RegistrationCache();

  // A region that covers `buffer` until `release`. Null if the memory cannot be pinned, even after
  // evicting every idle region: the caller then copies.
  Region* acquire(Range buffer, Access access) { return acquire(buffer, access, 0); }
  // The same, but also null for a buffer that cannot be cached and is quicker copied.
  Region* acquire_if_it_pays(Range buffer, Access access);
  void release(Region& region);

  // Invalidates the regions whose pages the program has released.
  void collect() { watcher_.collect(); }

  void invalidate(Range range, trace::Reason reason = trace::Reason::kUnmap);

  // Deregisters the region that has been idle longest. False if none is idle.
  bool evict_one();

  // Call it before the first `acquire`. With an auditor the cache keeps no `hints_`, so the fast
  // path through them need not test for one.
  void set_auditor(std::unique_ptr<Auditor> auditor) { auditor_ = std::move(auditor); }

  const Limits& limits() const { return limits_; }
  void trace_limits() const;
  size_t pinned_bytes() const { return pinned_bytes_; }

 private:
  Region* find_covering(Range buffer) const;
  struct Wish {
    Range pages;
    Access access;

    bool operator==(const Wish&) const = default;
  };

  // A buffer that cannot be cached is pinned only if it has `least_uncached` bytes.
  Region* acquire(Range buffer, Access access, size_t least_uncached);
  Region* acquire_slowly(Range buffer, Access access, size_t least_uncached);
  Wish with_neighbours(Range buffer, Wish wish) const;
  template <class Visit>
  void for_each_touching(Range range, Visit visit) const;
  Region* use(Region& region);
  Region* pin_once(Range buffer, Access access, size_t least);
  // A failure is not reported if there is a `fallback`.
  Region* pin(Range buffer, Wish wish, trace::Reason reason, bool fallback = false);
  void retire(Region& region, trace::Reason reason, Range released = {});
  void unpin(Region& region);
  void remember(Range buffer, Region& region);

  Registrar& registrar_;
  Watcher& watcher_;
  const Limits limits_;
  std::unique_ptr<Auditor> auditor_;
  std::map<uintptr_t, Region*> by_start_;
  List<Region, &Region::idle> idle_;  // Cached and unused, the least recently used first.
  // The region that last served a buffer at each start address. Regions are recycled, never freed,
  // so a stale hint is safe to examine.
  PointerMap<Region> hints_;
  std::deque<Region> storage_;
  std::vector<Region*> spare_;
  size_t pinned_bytes_ = 0;
  size_t pinned_regions_ = 0;
};

}  // namespace pinion::cache
