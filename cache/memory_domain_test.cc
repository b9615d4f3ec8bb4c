#include "cache/memory_domain.h"

#include <gtest/gtest.h>

#include "hooks/releases.h"

namespace pinion::cache {
namespace {

struct CountingAdapter final : Registrar {
  std::optional<Registration> register_pages(Range, Access) override {
    ++pins;
    return Registration{};
  }
  void deregister(const Registration&) override { --pins; }

  int pins = 0;
};

TEST(MemoryDomain, AReleaseReachesEveryCacheWhicheverOfThemLooks) {
  Pool pool;
  MemoryDomain domain(pool, Dereg::kLazy, Userfaultfd::kOff);
  const Range block = Range::of(pool.allocate(kMiB), kMiB);
  std::array<CountingAdapter, 2> adapters;
  std::vector<MemoryDomain::Loan> loans;
  for (CountingAdapter& adapter : adapters) {
    RegistrationCache& cache = loans.emplace_back(domain.lend(adapter, {kGiB, 16}))->host;
    cache.release(*cache.acquire(block, kRemoteRead));
    ASSERT_EQ(adapter.pins, 1);
  }
  hooks::releases.push({block});
  loans[0]->host.collect();
  EXPECT_EQ(adapters[0].pins + adapters[1].pins, 0);

  loans[1]->host.release(*loans[1]->host.acquire(block, kRemoteRead));
  EXPECT_EQ(adapters[1].pins, 1);
  loans.pop_back();
  EXPECT_EQ(adapters[1].pins, 0);
}

}  // namespace
}  // namespace pinion::cache
