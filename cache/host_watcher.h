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

  bool is_in_pool(uintptr_t address) const { return pool_.contains({address, address + 1}); }
  // Whether the hooks see malloc and free, so that hooks::large_blocks can be trusted.
  bool knows_blocks() const { return !witnesses_.symbols_failure(); }

  // Which witnesses are in use, why the others are not, and what is cached as a result.
  std::string describe() const;

 private:
  enum class Scope { kNothing, kPool, kPoolAndBlocks, kPrivateAnonymous };

  Scope proven_scope() const;
  void drain_into(RegistrationCache& cache);
  bool watch_mappings(Range pages);
  void watch_reservations_beside(Range vma);

  Pool& pool_;
  hooks::Witnesses witnesses_;
  const Scope scope_;
  RangeSet watched_;
  bool has_watched_ = false;  // `watched_` forgets a mapping that moves.
};

}  // namespace pinion::cache
