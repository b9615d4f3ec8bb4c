#include "cache/registration_cache.h"

#include <gtest/gtest.h>

#include <array>
#include <cerrno>
#include <random>
#include <thread>

#include "base/counters.h"

namespace pinion::cache {
namespace {

constexpr size_t kPages = 64;

Range pages(size_t first, size_t count) {
  return {(first + 1) * page_size(), (first + 1 + count) * page_size()};
}

// Pages have generations, and a registration remembers those that it pinned.
class Machine final : public Registrar, public Watcher {
 public:
  std::optional<Registration> register_pages(Range range, Access access) override {
    errno = pins.size() >= most_pins ? ENOMEM : EFAULT;
    if (pins.size() >= most_pins || (read_only && (access & kLocalWrite) != 0)) return std::nullopt;
    pins[++registrations] = {range, generations_};
    return Registration{nullptr, registrations, 0};
  }
  void deregister(const Registration& registration) override {
    EXPECT_EQ(pins.erase(registration.local_key), 1);
  }
  bool watch(Range) override { return watchable; }
  bool settle() override { return settles; }
  bool lets_regions_grow() const override { return grows; }
  Range home_of(Range) override { return home; }
  void collect() override {
    for (const Range range : std::exchange(released_, {})) served->invalidate(range);
  }

  void release(size_t first, size_t count) {
    for (size_t page = first; page < first + count; ++page) ++generations_.at(page);
    released_.push_back(pages(first, count));
  }

  bool is_current(const Region& region, size_t first, size_t count) const {
    const Pin& pin = pins.at(region.registration.local_key);
    return pin.range.contains(pages(first, count)) &&
           std::equal(&generations_[first], &generations_[first] + count, &pin.generations[first]);
  }

  struct Pin {
    Range range;
    std::array<int, kPages> generations;
  };
  std::map<uint32_t, Pin> pins;
  RegistrationCache* served = nullptr;
  uint32_t registrations = 0;
  size_t most_pins = SIZE_MAX;
  bool watchable = true;
  bool settles = true;
  bool read_only = false;
  bool grows = false;
  Range home = Range::everything();

 private:
  std::array<int, kPages> generations_{};
  std::vector<Range> released_;
};

struct Cache : testing::Test {
  Cache() { machine.served = &cache; }

  // Whether the memory could be pinned.
  bool use(Range buffer, Access access = kRemoteRead) {
    Region* region = cache.acquire(buffer, access);
    if (region) cache.release(*region);
    return region != nullptr;
  }

  Machine machine;
  const Limits limits{32 * page_size(), 6};
  RegistrationCache cache{machine, machine, limits};
};

TEST_F(Cache, PinsOnlyTheTransfersPagesAndOnlyOnce) {
  use({pages(0, 4).begin + 1, pages(0, 4).end - 1});
  use(pages(1, 2));
  EXPECT_EQ(machine.registrations, 1);
  use(pages(3, 4));
  EXPECT_EQ(machine.pins.at(2).range, pages(3, 4));
}

TEST_F(Cache, RightsAccumulate) {
  for (int round = 0; round < 3; ++round) {
    use(pages(0, 4), kRemoteRead);
    use(pages(1, 2), kLocalWrite);
  }
  EXPECT_EQ(machine.registrations, 2);
  EXPECT_EQ(machine.pins.size(), 1);
}

TEST_F(Cache, RetriesWithTheExactRangeAndRights) {
  use(pages(0, 4), kLocalWrite);
  machine.read_only = true;
  EXPECT_TRUE(use(pages(1, 1), kRemoteRead));
}

TEST_F(Cache, RegionsThatOverlapOrTouchMerge) {
  machine.grows = true;
  for (const size_t first : {0, 5, 2, 10}) use(pages(first, first == 2 ? 4 : 2));
  ASSERT_EQ(machine.pins.size(), 2);
  EXPECT_EQ(machine.pins.at(3).range, pages(0, 7));
  use(pages(1, 5), kLocalWrite);
  EXPECT_EQ(machine.registrations, 4);
}

TEST_F(Cache, RegionsInUseOrOfAnotherBlockDoNotMerge) {
  machine.grows = true;
  use(pages(0, 2));
  Region* busy = cache.acquire(pages(4, 2), kRemoteRead);
  machine.home = pages(2, 8);
  use(pages(2, 2));
  EXPECT_EQ(machine.pins.at(3).range, pages(2, 2));
  cache.release(*busy);
}

TEST_F(Cache, AFailedMergeLeavesTheNeighbourAndCachesTheExactRange) {
  machine.grows = true;
  use(pages(0, 2), kLocalWrite);
  machine.read_only = true;
  const uint64_t failures = counters.registration_failures.value();
  for (int round = 0; round < 3; ++round) {
    EXPECT_TRUE(use(pages(2, 2)));
    EXPECT_TRUE(use(pages(0, 2), kLocalWrite));
  }
  EXPECT_EQ(machine.registrations, 2);
  EXPECT_EQ(counters.registration_failures.value(), failures);
}

TEST_F(Cache, ASmallBufferThatCannotBeWatchedIsLeftToBeCopied) {
  machine.watchable = false;
  EXPECT_EQ(cache.acquire_if_it_pays(pages(0, 1), kRemoteRead), nullptr);
  EXPECT_EQ(machine.registrations, 0);
}

TEST_F(Cache, WhatCannotBeWatchedIsPinnedForOneTransfer) {
  machine.watchable = false;
  EXPECT_TRUE(use(pages(0, 1)));
  EXPECT_TRUE(machine.pins.empty());
}

TEST_F(Cache, IsPassedOverWhileReportsMayBeMissing) {
  use(pages(0, 1));
  machine.settles = false;
  EXPECT_TRUE(use(pages(0, 1)));
  EXPECT_EQ(machine.registrations, 2);
  EXPECT_EQ(machine.pins.size(), 1);
}

TEST_F(Cache, ARegionInUseOutlivesItsInvalidation) {
  Region* region = cache.acquire(pages(0, 4), kRemoteRead);
  machine.release(3, 1);
  cache.collect();
  EXPECT_EQ(machine.pins.size(), 1);
  cache.release(*region);
  EXPECT_TRUE(machine.pins.empty());
}

TEST_F(Cache, EvictsTheLeastRecentlyUsed) {
  machine.most_pins = 2;
  for (const size_t page : {0, 1, 0, 2, 0}) EXPECT_TRUE(use(pages(page, 1)));
  EXPECT_EQ(machine.registrations, 3);
  EXPECT_FALSE(use(pages(0, 33)));
}

TEST_F(Cache, IsNeverStaleAndNeverOverItsLimits) {
  std::mt19937 random(1);
  std::vector<Region*> held;
  int hits = 0;
  for (int step = 0; step < 200000; ++step) {
    const size_t count = 1 + random() % 12;
    const size_t first = random() % (kPages - count + 1);
    const auto access = static_cast<Access>(1 + random() % 3);
    const uint32_t before = machine.registrations;
    machine.grows = step >= 100000;
    if (random() % 8 == 0) {
      machine.release(first, 1 + count / 4);
    } else if (Region* region = cache.acquire(pages(first, count), access)) {
      ASSERT_TRUE(machine.is_current(*region, first, count)) << "step " << step;
      ASSERT_EQ(region->access & access, access);
      hits += machine.registrations == before ? 1 : 0;
      held.push_back(region);
    }
    ASSERT_LE(cache.pinned_bytes(), limits.bytes);
    ASSERT_LE(machine.pins.size(), limits.regions);
    while (held.size() > random() % 4) {
      ASSERT_TRUE(machine.pins.contains(held.front()->registration.local_key));
      cache.release(*held.front());
      held.erase(held.begin());
    }
  }
  EXPECT_GT(hits, 10000);
}

// Two threads use two caches at once. That happens to the caches of host and device memory when a
// thread of the program frees device memory.
TEST(TwoCaches, LoseNoCountWithoutACommonLock) {
  constexpr uint64_t kRounds = 50000;
  const auto churn = [] {
    Machine machine;
    RegistrationCache cache(machine, machine, {SIZE_MAX, SIZE_MAX});
    for (uint64_t round = 0; round < kRounds; ++round) {
      cache.release(*cache.acquire(pages(0, 1), 0));
      cache.invalidate(pages(0, 1));
    }
  };
  const auto total = [] {
    return counters.invalidations.value() + counters.deregistrations.value();
  };
  const uint64_t before = total();
  std::thread other(churn);
  churn();
  other.join();
  EXPECT_EQ(total() - before, 4 * kRounds);
}

}  // namespace
}  // namespace pinion::cache
