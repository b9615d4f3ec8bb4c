// Decides which host memory may be cached, from the witnesses that passed their proof.
//
// With both: private anonymous memory. With the symbol hooks alone: the pool, and the large malloc
// blocks that they saw. Otherwise only the pool. Shared and file-backed pages can change through
// another process or a descriptor with no event here, so they are never cached.
//
// Not thread-safe: the engine's lock covers it.
#pragma once

#include <string>

#include "base/options.h"
#include "base/range_set.h"
#include "cache/host_pages.h"
#include "cache/pool.h"
#include "cache/registration_cache.h"
#include "hooks/witnesses.h"

namespace pinion::cache {

class HostWatcher final : public Watcher {
 public:
  HostWatcher(Pool& pool, Dereg dereg);
  ~HostWatcher() override;

  bool watch(Range buffer) override;
  bool settle() override;
  void report_to(RegistrationCache& cache) override;
  trace::Memory memory_of(Range pages) override;
  trace::Reason end_of_uncached() const override;

  // Whether `address` was noted as host memory by one of the calls below, and still is. Makes no
  // system call. `cache` is the one that `report_to` gets, if any.
  bool vouches_for(uintptr_t address, RegistrationCache* cache);
  // Both note host memory if its release will be reported. The first starts no watch, and is cheap.
  bool vouch_if_watched(uintptr_t address);
  void watch_and_vouch(uintptr_t address);

  // Which witnesses are in use, why the others are not, and what is cached as a result.
  std::string describe() const;

 private:
  enum class Scope { kNothing, kPool, kPoolAndBlocks, kPrivateAnonymous };

  Scope proven_scope() const;
  void drain_into(RegistrationCache* cache);
  bool watch_mappings(Range pages);
  void watch_reservations_beside(Range vma);

  Pool& pool_;
  hooks::Witnesses witnesses_;
  const Scope scope_;
  RangeSet watched_;
  bool has_watched_ = false;  // `watched_` forgets a mapping that moves.
  HostPages host_pages_;
  uint64_t mappings_seen_ = 0;
};

}  // namespace pinion::cache
