#include "hooks/witnesses.h"

#include <gtest/gtest.h>

namespace pinion::hooks {
namespace {

// This program has no hooks linked in, just as if another library stood before them.
TEST(Witnesses, HooksThatNeverFireFailTheirProof) {
  const Witnesses witnesses;
  EXPECT_TRUE(witnesses.symbols_failure());
  EXPECT_NE(witnesses.kernel() == nullptr, !witnesses.kernel_failure());
}

}  // namespace
}  // namespace pinion::hooks
