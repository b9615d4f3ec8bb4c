#include "base/data/reduction.h"

#include <cstring>
#include <type_traits>

namespace pinion {
namespace {

using enum Operator;

// For vectors, and for single numbers as vectors of one. A comparison gives -1 for true.
template <Operator operation, class Vector>
[[gnu::always_inline]] inline void combine_into(Vector& a, const Vector& b) {
  if constexpr (operation == kMax) a = a > b ? a : b;
  if constexpr (operation == kMin) a = a < b ? a : b;
  if constexpr (operation == kSum) a += b;
  if constexpr (operation == kProduct) a *= b;
  if constexpr (operation == kBitwiseAnd) a &= b;
  if constexpr (operation == kBitwiseOr) a |= b;
  if constexpr (operation == kBitwiseXor) a ^= b;
  if constexpr (operation == kLogicalAnd) a = reinterpret_cast<Vector>((a != 0) & (b != 0)) & 1;
  if constexpr (operation == kLogicalOr) a = reinterpret_cast<Vector>((a | b) != 0) & 1;
  if constexpr (operation == kLogicalXor) a = reinterpret_cast<Vector>((a != 0) ^ (b != 0)) & 1;
}

// Combines `step` bytes at a time from `at` on, while whole steps fit. Returns the position
// reached.
template <Operator operation, class Number, size_t step>
[[gnu::always_inline]] inline size_t combine_steps(std::byte* to, const std::byte* left,
                                                   const std::byte* right, size_t at, size_t size) {
  using Vector [[gnu::vector_size(step)]] = Number;
  for (; at + step <= size; at += step) {
    Vector a;
    Vector b;
    std::memcpy(&a, left + at, step);
    std::memcpy(&b, right + at, step);
    combine_into<operation>(a, b);
    std::memcpy(to + at, &a, step);
  }
  return at;
}

// Every 64-bit processor has vectors of 16 bytes.
template <Operator operation, class Number>
void combine_narrow(std::byte* to, const std::byte* left, const std::byte* right, size_t size) {
  const size_t done = combine_steps<operation, Number, 16>(to, left, right, 0, size);
  combine_steps<operation, Number, sizeof(Number)>(to, left, right, done, size);
}

#if defined(__x86_64__)
template <Operator operation, class Number>
[[gnu::target("avx2")]] void combine_avx2(std::byte* to, const std::byte* left,
                                          const std::byte* right, size_t size) {
  const size_t done = combine_steps<operation, Number, 32>(to, left, right, 0, size);
  combine_steps<operation, Number, sizeof(Number)>(to, left, right, done, size);
}
#endif

template <Operator operation, class Number>
ReduceFunction* widest() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2")) return combine_avx2<operation, Number>;
#endif
  return combine_narrow<operation, Number>;
}

template <class Real>
ReduceFunction* for_real(Operator operation) {
  switch (operation) {
    case kMax: return widest<kMax, Real>();
    case kMin: return widest<kMin, Real>();
    case kSum: return widest<kSum, Real>();
    case kProduct: return widest<kProduct, Real>();
    default: return nullptr;
  }
}

// Only kMax and kMin depend on the sign. The other operators use unsigned numbers, so that an
// overflow wraps round.
template <class Bits>
ReduceFunction* for_integer(Operator operation, bool is_signed) {
  using Signed = std::make_signed_t<Bits>;
  switch (operation) {
    case kMax: return is_signed ? widest<kMax, Signed>() : widest<kMax, Bits>();
    case kMin: return is_signed ? widest<kMin, Signed>() : widest<kMin, Bits>();
    case kSum: return widest<kSum, Bits>();
    case kProduct: return widest<kProduct, Bits>();
    case kLogicalAnd: return widest<kLogicalAnd, Bits>();
    case kLogicalOr: return widest<kLogicalOr, Bits>();
    case kLogicalXor: return widest<kLogicalXor, Bits>();
    case kBitwiseAnd: return widest<kBitwiseAnd, uint8_t>();
    case kBitwiseOr: return widest<kBitwiseOr, uint8_t>();
    case kBitwiseXor: return widest<kBitwiseXor, uint8_t>();
  }
  return nullptr;
}

bool is_defined(Operator operation, NumberKind kind) {
  switch (kind) {
    case NumberKind::kFortranInteger:
      return operation != kLogicalAnd && operation != kLogicalOr && operation != kLogicalXor;
    case NumberKind::kBits:
      return operation == kBitwiseAnd || operation == kBitwiseOr || operation == kBitwiseXor;
    case NumberKind::kComplex: return operation == kSum;
    default: return true;
  }
}

}  // namespace

ReduceFunction* find_reduction(Operator operation, NumberKind kind, size_t width) {
  if (!is_defined(operation, kind)) return nullptr;
  if (kind == NumberKind::kComplex) return find_reduction(operation, NumberKind::kReal, width / 2);
  if (kind == NumberKind::kReal) {
    return width == sizeof(float)    ? for_real<float>(operation)
           : width == sizeof(double) ? for_real<double>(operation)
                                     : nullptr;
  }
  const bool is_signed = kind != NumberKind::kUnsigned;
  switch (width) {
    case 1: return for_integer<uint8_t>(operation, is_signed);
    case 2: return for_integer<uint16_t>(operation, is_signed);
    case 4: return for_integer<uint32_t>(operation, is_signed);
    case 8: return for_integer<uint64_t>(operation, is_signed);
    default: return nullptr;
  }
}

}  // namespace pinion
