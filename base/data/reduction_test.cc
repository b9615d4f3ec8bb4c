#include "base/data/reduction.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

namespace pinion {
namespace {

// Misaligned, and long enough for whole vectors and a rest.
template <class Number>
void expect_combined(Operator operation, NumberKind kind, Number left, Number right,
                     Number wanted) {
  constexpr size_t kSize = 67 * sizeof(Number);
  std::array<std::array<std::byte, kSize + 2>, 2> sides{};
  for (size_t at = 1; at < kSize + 1; at += sizeof(Number)) {
    std::memcpy(&sides[0][at], &left, sizeof left);
    std::memcpy(&sides[1][at], &right, sizeof right);
  }
  find_reduction(operation, kind, sizeof(Number))(&sides[0][1], &sides[0][1], &sides[1][1], kSize);
  for (size_t at = 1; at < kSize + 1; at += sizeof(Number)) {
    ASSERT_TRUE(std::ranges::equal(std::span(sides[0]).subspan(at, sizeof wanted),
                                   std::as_bytes(std::span(&wanted, 1))))
        << at;
  }
  EXPECT_EQ(sides[0].back(), std::byte{});
}

TEST(Reduction, OrdersBySign) {
  expect_combined<int8_t>(Operator::kMax, NumberKind::kSigned, -1, 1, 1);
  expect_combined<uint8_t>(Operator::kMax, NumberKind::kUnsigned, 255, 1, 255);
  expect_combined<int64_t>(Operator::kMin, NumberKind::kFortranInteger, 1, -1, -1);
  expect_combined<uint64_t>(Operator::kMin, NumberKind::kUnsigned, UINT64_MAX, 1, 1);
  expect_combined<float>(Operator::kMin, NumberKind::kReal, -2.5, -1, -2.5);
}

TEST(Reduction, Wraps) {
  expect_combined<int8_t>(Operator::kSum, NumberKind::kSigned, 127, 2, -127);
  expect_combined<uint16_t>(Operator::kProduct, NumberKind::kUnsigned, 65535, 65535, 1);
}

TEST(Reduction, LogicalResultsAreZeroOrOne) {
  expect_combined<int>(Operator::kLogicalAnd, NumberKind::kSigned, 2, 256, 1);
  expect_combined<int>(Operator::kLogicalOr, NumberKind::kSigned, 0, -4, 1);
  expect_combined<int>(Operator::kLogicalXor, NumberKind::kSigned, 2, 4, 0);
}

TEST(Reduction, LeavesWhatMpiDoesNotDefine) {
  EXPECT_EQ(find_reduction(Operator::kSum, NumberKind::kBits, 1), nullptr);
  EXPECT_EQ(find_reduction(Operator::kBitwiseOr, NumberKind::kReal, 8), nullptr);
  EXPECT_EQ(find_reduction(Operator::kProduct, NumberKind::kComplex, 16), nullptr);
}

}  // namespace
}  // namespace pinion
