#include "transport/engine/reduce_on_arrival.h"

#include <gtest/gtest.h>

#include <thread>

namespace pinion::transport {
namespace {

TEST(ReduceOnArrival, IsRoundedAsItsOwnerWouldOnAnyThread) {
  const double one = 1;
  const double tiny = 1e-30;
  double sum = 0;
  std::fesetround(FE_UPWARD);
  const ReduceOnArrival reduction(find_reduction(Operator::kSum, NumberKind::kReal, sizeof one),
                                  reinterpret_cast<const std::byte*>(&one));
  std::fesetround(FE_TONEAREST);
  std::thread([&] {
    reduction.combine(reinterpret_cast<std::byte*>(&sum), 0, std::as_bytes(std::span(&tiny, 1)));
    EXPECT_EQ(std::fegetround(), FE_TONEAREST);
  }).join();
  EXPECT_GT(sum, one);
}

}  // namespace
}  // namespace pinion::transport
