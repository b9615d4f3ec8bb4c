// Decides which host memory may be cached, from the witnesses that passed their proof.
//
// With both userfaultfd and the symbol hooks: private anonymous memory, in huge pages too. With the
// symbol hooks alone: the pool, and the large malloc blocks that they saw. Otherwise only the pool.
// Shared and file-backed pages can change through another process or a descriptor with no event
// here, so they are never cached. The shared heap is, since it reports its own releases.
//
// Where a GPU may use HMM (hooks/hmm.h), userfaultfd is not used, not even for the pool: a GPU
// kernel can be given pool memory like any other.
//
// Not thread-safe: the engine's lock covers it.
#pragma once

#include <string>

#include "base/options.h"
#include "base/range_set.h"
#include "cache/pool.h"
#include "hooks/hmm.h"
#include "hooks/releases.h"
#include "hooks/witnesses.h"
#include "trace/format.h"

namespace pinion::cache {

class HostWatcher {
 public:
  HostWatcher(Pool& pool, Dereg dereg, Userfaultfd userfaultfd = Userfaultfd::kAuto);

  // As in Watcher.
  bool watch(Range buffer);
  bool settle();
  Range home_of(Range buffer) const;
  trace::Reason end_of_uncached() const;

  // The kernel ends a watch with its mapping.
  void note_unmapped(Range range) {
    watched_.remove(range);
    refused_.remove(range);
  }

  // Every poll of the verbs lane calls this, so it asks the loader for a CUDA driver only after an
  // mmap. The driver calls mmap when it starts.
  void look_for_new_driver() {
    if (looks_for_driver_ && mappings_seen_ != hooks::mappings_made.load()) [[unlikely]]
      look_for_driver();
  }

  // Call it when a CUDA driver is loaded. Ends all watches if userfaultfd was in use only because
  // no GPU was found at the start.
  void notice_driver() {
    if (looks_for_driver_) give_up_userfaultfd();
  }

  // Whether the hooks see malloc and free, so that hooks::large_blocks can be trusted.
  bool knows_blocks() const { return !witnesses_.symbols_failure(); }

  // Which witnesses are in use, why the others are not, and what is cached as a result.
  std::string describe() const;

 private:
  enum class Scope { kNothing, kPool, kPoolAndBlocks, kPrivateAnonymous };

  std::optional<Failure> reason_against(Userfaultfd userfaultfd);
  void settle_scope();
  Scope proven_scope() const;
  void look_for_driver();
  void give_up_userfaultfd();
  bool try_watch(Range buffer);
  bool watch_mappings(Range pages);
  void watch_reservations_beside(Range vma);

  Pool& pool_;
  const Dereg dereg_;
  hooks::DriverSearch driver_search_;
  bool looks_for_driver_ = false;  // While userfaultfd is in use only because no GPU was found.
  uint64_t mappings_seen_ = 0;
  hooks::Witnesses witnesses_;
  Scope scope_ = Scope::kNothing;
  RangeSet watched_;
  RangeSet refused_;  // Only a hint: forgetting it costs a look, and keeping it a copy.
  size_t refusals_ = 0;
};

}  // namespace pinion::cache
