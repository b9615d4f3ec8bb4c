// What a process knows about its memory: the witnesses, the registration caches, and the memory
// types.
//
// This class is the only consumer of hooks::releases, and passes each release to every cache,
// whichever of them called `collect`. So a lane owns no cache, but borrows one for its adapter.
// Needs the engine's lock.
#pragma once

#include <list>
#include <memory>

#include "cache/device_regions.h"
#include "cache/host_watcher.h"
#include "cache/memory_types.h"

namespace pinion::cache {

class MemoryDomain final : public Watcher {
 public:
  // The registrations with one adapter.
  class Caches {
   public:
    Caches(Registrar& registrar, Watcher& watcher, Limits limits)
        : host(registrar, watcher, limits) {}

    // Made at the first call.
    DeviceRegions& device(DeviceMemory& gpu, DeviceRegistrar& registrar) {
      return device_ ? *device_ : device_.emplace(gpu, registrar);
    }

    RegistrationCache host;

   private:
    std::optional<DeviceRegions> device_;
  };

  struct EndLoan {
    void operator()(const Caches* caches) const;
    MemoryDomain* lender;
  };
  using Loan = std::unique_ptr<Caches, EndLoan>;

  // Starts the witnesses and proves them. Only one domain of a process may have witnesses.
  MemoryDomain(Pool& pool, Dereg dereg, Userfaultfd userfaultfd = Userfaultfd::kAuto);
  // Without witnesses. Such a domain lends nothing, and remembers no memory type.
  explicit MemoryDomain(Pool& pool) : pool_(pool), may_watch_(false) {}

  // Makes the caches for one adapter. Destroying the Loan deregisters everything, so `registrar`
  // must outlive it.
  Loan lend(Registrar& registrar, Limits limits);

  // The cache of host memory that was lent first, or null.
  RegistrationCache* host_cache() { return lent_.empty() ? nullptr : &lent_.front().host; }

  // Once the lanes have started: stops the witnesses if no lane has borrowed a cache. Returns a
  // sentence on the witnesses, for the statistics.
  std::string conclude_start();

  // Which witnesses are in use, and what is cached as a result.
  std::string describe() const { return watcher_->describe(); }

  // Needs no lock.
  bool is_surely_host(uintptr_t address) const { return types_.is_surely_host(address); }
  // For an address that `is_surely_host` does not recognise.
  MemoryType classify(uintptr_t address, PointerQuery& driver);

  bool watch(Range buffer) override { return watcher_->watch(buffer); }
  bool settle() override { return watcher_->settle(); }
  void collect() override;
  bool lets_regions_grow() const override { return true; }
  Range home_of(Range buffer) override { return watcher_->home_of(buffer); }
  trace::Memory memory_of(Range pages) override;
  trace::Reason end_of_uncached() const override { return watcher_->end_of_uncached(); }

 private:
  void drain();

  Pool& pool_;
  const bool may_watch_ = true;
  std::optional<HostWatcher> watcher_;
  MemoryTypes types_;
  std::list<Caches> lent_;
};

}  // namespace pinion::cache
