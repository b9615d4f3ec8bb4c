#include "hooks/witnesses.h"

#include <gtest/gtest.h>

#include "hooks/releases.h"

namespace pinion::hooks {
namespace {

// This program has no hooks linked in, just as if another library stood before them.
TEST(Witnesses, HooksThatNeverFireFailTheirProof) {
  const Witnesses witnesses;
  ASSERT_TRUE(witnesses.symbols_failure());
  EXPECT_EQ(witnesses.symbols_failure()->reason, "another madvise comes before Pinion's hooks");
  EXPECT_FALSE(witnesses.blind_spots_covered());
  EXPECT_NE(witnesses.kernel() == nullptr, !witnesses.kernel_failure());
}

// Unmaps a new page by a raw system call, and counts the kernel's reports of that.
int reports_of_an_unmap(KernelWitness& kernel, bool watched) {
  const Range page = Range::of(raw_map(page_size()), page_size());
  EXPECT_TRUE(!watched || kernel.watch(page));
  raw_unmap(page);
  EXPECT_TRUE(kernel.settle(std::chrono::seconds(10)));
  int reports = 0;
  releases.drain([&](const Release& release) {
    reports += release.witness == Release::Witness::kKernel && release.range.contains(page);
  });
  return reports;
}

TEST(Witnesses, TheKernelReportsWatchedPagesWithoutAnyHook) {
  const Witnesses witnesses;
  if (const auto& failure = witnesses.kernel_failure()) {
    // A kernel may refuse the calls, but one that takes them must pass the proof.
    ASSERT_EQ(failure->reason.find("missed"), std::string::npos) << failure->reason;
    GTEST_SKIP() << failure->reason;
  }
  EXPECT_EQ(reports_of_an_unmap(*witnesses.kernel(), true), 1);
  EXPECT_EQ(reports_of_an_unmap(*witnesses.kernel(), false), 0);
}

TEST(Witnesses, AReasonAgainstTheKernelIsKept) {
  const Witnesses witnesses(Failure{"not wanted"});
  EXPECT_EQ(witnesses.kernel(), nullptr);
  ASSERT_TRUE(witnesses.kernel_failure());
  EXPECT_EQ(witnesses.kernel_failure()->reason, "not wanted");
}

}  // namespace
}  // namespace pinion::hooks
