#include "cache/host_watcher.h"

#include <pthread.h>

#include <array>

#include "base/log.h"
#include "cache/heap/heap.h"
#include "hooks/fork_advice.h"
#include "hooks/large_blocks.h"
#include "hooks/mappings.h"
#include "hooks/releases.h"

namespace pinion::cache {
namespace {

// A watched mapping no longer merges with its neighbours, and by default a process may have only
// 65,530 mappings (vm.max_map_count).
constexpr size_t kMostWatchedMappings = 8192;

constexpr const char* kHmmReason = "a GPU may reach the memory through HMM";

// Empties the parent's cache. Before Linux 5.12, a write after fork can give the parent a copy of a
// pinned page, and so make its registration stale.
void after_fork() { hooks::announce(Range::everything(), hooks::Release::Kind::kDiscard); }

// Whichever thread collects the releases deregisters the idle regions, and so lifts their
// MADV_DONTFORK. The forking thread cannot: it may be in a signal handler, or hold the engine's
// lock.
void before_fork() {
  constexpr auto kPatience = std::chrono::milliseconds(200);
  if (!hooks::pins_are_kept_from_children || !hooks::listening) return;
  after_fork();
  const Clock::time_point deadline = Clock::now() + kPatience;
  while ((hooks::releases.pending() || hooks::invalidating) && Clock::now() < deadline) usleep(100);
}

void in_child() { hooks::pins_are_kept_from_children = false; }

}  // namespace

HostWatcher::HostWatcher(Pool& pool, Dereg dereg, Userfaultfd userfaultfd)
    : pool_(pool), dereg_(dereg), witnesses_(reason_against(userfaultfd)) {
  settle_scope();
  [[maybe_unused]] static const int once = pthread_atfork(before_fork, after_fork, in_child);
}

std::optional<Failure> HostWatcher::reason_against(Userfaultfd userfaultfd) {
  if (userfaultfd == Userfaultfd::kOff) return Failure{"PINION_USERFAULTFD=off"};
  if (userfaultfd == Userfaultfd::kOn) return std::nullopt;
  const hooks::Hmm hmm = hooks::hmm_on_this_machine();
  if (hmm == hooks::Hmm::kDisabled) return std::nullopt;
  if (hmm == hooks::Hmm::kPossible || driver_search_.finds_driver()) return Failure{kHmmReason};
  looks_for_driver_ = true;
  return std::nullopt;
}

void HostWatcher::settle_scope() {
  scope_ = dereg_ == Dereg::kEager ? Scope::kNothing : proven_scope();
  hooks::announce_frees = dereg_ == Dereg::kFree || scope_ == Scope::kPoolAndBlocks;
  hooks::announce_shared_frees = dereg_ == Dereg::kFree;
  if (scope_ != Scope::kPrivateAnonymous) looks_for_driver_ = false;
}

[[gnu::noinline]] void HostWatcher::look_for_driver() {
  mappings_seen_ = hooks::mappings_made.load();
  if (driver_search_.finds_driver()) give_up_userfaultfd();
}

// Every cached registration relied on userfaultfd, so all are invalidated before the next look-up.
void HostWatcher::give_up_userfaultfd() {
  witnesses_.stop_kernel({kHmmReason});
  settle_scope();
  hooks::announce(Range::everything(), hooks::Release::Kind::kUnmap);
  log(LogLevel::kDebug, "a CUDA driver has been loaded: %s", describe().c_str());
}

HostWatcher::Scope HostWatcher::proven_scope() const {
  if (witnesses_.kernel() && witnesses_.blind_spots_covered()) return Scope::kPrivateAnonymous;
  return witnesses_.symbols_failure() ? Scope::kPool : Scope::kPoolAndBlocks;
}

bool HostWatcher::watch(Range buffer) {
  constexpr size_t kRefusalsUntilNewLook = 4096;
  if (!refused_.covers(buffer)) {
    if (try_watch(buffer)) return true;
    if (!refused_.covers(buffer)) refused_.add(buffer);
  }
  if (++refusals_ % kRefusalsUntilNewLook == 0) refused_ = {};
  return false;
}

Range HostWatcher::home_of(Range buffer) const {
  const Range block = knows_blocks() ? hooks::large_blocks.block_around(buffer) : Range{};
  return block.empty() ? Range::everything() : block.rounded_out(page_size());
}

bool HostWatcher::try_watch(Range buffer) {
  if (heap::Heap* shared = heap::current(); shared && scope_ != Scope::kNothing) {
    if (shared->sharing(buffer)) return true;
  }
  switch (scope_) {
    case Scope::kPrivateAnonymous: return watch_mappings(buffer.rounded_out(page_size()));
    case Scope::kPoolAndBlocks:
      return pool_.contains(buffer) || hooks::large_blocks.contains(buffer);
    case Scope::kPool: return pool_.contains(buffer);
    case Scope::kNothing: break;
  }
  return false;
}

// Asks the kernel every time. A record of earlier watches would not do: another thread may unmap
// part of a mapping, unreported, between the look-up and the watch.
bool HostWatcher::watch_mappings(Range pages) {
  while (!pages.empty()) {
    const auto found = hooks::mapping_at(pages.begin);
    if (!found || !found->accessible) return false;
    const hooks::Vma& vma = *found;
    if (!vma.private_anonymous) {
      refused_.add(vma.range);
      return false;
    }
    const bool is_new = !watched_.covers(vma.range);
    if (is_new && watched_.count() >= kMostWatchedMappings) return false;
    if (!witnesses_.kernel()->watch(vma.range)) return false;
    if (is_new) {
      watched_.add(vma.range);
      watch_reservations_beside(vma.range);
    }
    pages.begin = vma.range.end;
  }
  return true;
}

// Watches the PROT_NONE mappings next to `vma`. When the program makes more of such a reservation
// accessible, the kernel merges that part with `vma` only if both are watched or neither is.
void HostWatcher::watch_reservations_beside(Range vma) {
  for (const uintptr_t address : {vma.begin - 1, vma.end}) {
    const auto neighbour = hooks::mapping_at(address);
    if (neighbour && neighbour->private_anonymous && !neighbour->accessible) {
      witnesses_.kernel()->watch(neighbour->range);
    }
  }
}

bool HostWatcher::settle() {
  // About the cost of the alternative, which is to register the buffer for one transfer.
  constexpr auto kPatience = std::chrono::microseconds(100);
  if (looks_for_driver_) look_for_driver();
  return scope_ != Scope::kPrivateAnonymous || witnesses_.kernel()->settle(kPatience);
}

trace::Reason HostWatcher::end_of_uncached() const {
  return scope_ == Scope::kNothing ? trace::Reason::kEager : trace::Reason::kOneTransfer;
}

std::string HostWatcher::describe() const {
  const auto state = [](const char* name, const std::optional<Failure>& failure) {
    return std::string(name) + (failure ? " off (" + failure->reason + ")" : " proved");
  };
  constexpr std::array kScopes = {"nothing (PINION_DEREG=eager)", "the pool",
                                  "the pool and large malloc blocks", "private anonymous memory"};
  return state("symbol hooks", witnesses_.symbols_failure()) + ", " +
         state("userfaultfd", witnesses_.kernel_failure()) + "; the cache may hold " +
         kScopes[static_cast<size_t>(scope_)];
}

}  // namespace pinion::cache
