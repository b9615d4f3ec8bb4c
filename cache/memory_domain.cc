#include "cache/memory_domain.h"

#include "hooks/fork_advice.h"
#include "hooks/releases.h"

namespace pinion::cache {

MemoryDomain::MemoryDomain(Pool& pool, Dereg dereg, Userfaultfd userfaultfd)
    : pool_(pool), watcher_(std::in_place, pool, dereg, userfaultfd) {}

MemoryDomain::Loan MemoryDomain::lend(Registrar& registrar, Limits limits) {
  return Loan(&lent_.emplace_back(registrar, *this, limits), {this});
}

void MemoryDomain::EndLoan::operator()(const Caches* caches) const {
  lender->lent_.remove_if([caches](const Caches& each) { return &each == caches; });
}

std::string MemoryDomain::conclude_start() {
  std::string sentence = describe();
  if (!lent_.empty()) return sentence;
  watcher_.reset();
  return sentence + ", but no lane registers any";
}

// HostPages needs the symbol hooks but not userfaultfd, so a watcher that is made here has only the
// hooks.
MemoryType MemoryDomain::classify(uintptr_t address, PointerQuery& driver) {
  if (!may_watch_) return driver.query(address);
  if (!watcher_) watcher_.emplace(pool_, Dereg::kEager, Userfaultfd::kOff);
  watcher_->notice_driver();
  if (!lent_.empty()) collect();
  return types_.classify(address, driver, pool_, watcher_->knows_blocks());
}

void MemoryDomain::collect() {
  watcher_->look_for_new_driver();
  if (hooks::releases.pending()) [[unlikely]]
    drain();
}

[[gnu::noinline]] void MemoryDomain::drain() {
  hooks::invalidating = true;
  hooks::releases.drain([&](const hooks::Release& release) {
    const bool unmaps = release.kind == hooks::Release::Kind::kUnmap;
    if (unmaps) watcher_->note_unmapped(release.range);
    const auto reason = unmaps ? trace::Reason::kUnmap : trace::Reason::kDiscard;
    for (Caches& caches : lent_) caches.host.invalidate(release.range, reason);
  });
  hooks::invalidating = false;
}

trace::Memory MemoryDomain::memory_of(Range pages) {
  return pool_.contains(pages) ? trace::Memory::kPool : trace::Memory::kHost;
}

}  // namespace pinion::cache
