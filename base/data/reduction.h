// MPI's predefined reductions on arrays of numbers, in the widest vectors that the processor has.
#pragma once

#include <cstddef>
#include <cstdint>

namespace pinion {

enum class Operator : uint8_t {
  kMax,
  kMin,
  kSum,
  kProduct,
  kLogicalAnd,
  kBitwiseAnd,
  kLogicalOr,
  kBitwiseOr,
  kLogicalXor,
  kBitwiseXor,
};
constexpr size_t kOperators = 10;

// The classes of predefined datatypes. The class decides which operators MPI defines for a type.
enum class NumberKind : uint8_t { kSigned, kUnsigned, kFortranInteger, kBits, kReal, kComplex };

// One of the reductions that `find_reduction` has. A complex number counts as two real ones.
struct Arithmetic {
  static Arithmetic of(Operator operation, NumberKind kind, size_t width) {
    return kind == NumberKind::kComplex ? Arithmetic{operation, NumberKind::kReal, width / 2}
                                        : Arithmetic{operation, kind, width};
  }

  Operator operation;
  NumberKind kind;
  size_t width;
};

// Combines the whole elements among `size` bytes. `to` may be one of the inputs, but must not
// overlap them otherwise. Nothing needs to be aligned.
using ReduceFunction = void(std::byte* to, const std::byte* left, const std::byte* right,
                            size_t size);

// Null if MPI does not define that reduction, or it has no vector form. `width` is in bytes.
ReduceFunction* find_reduction(Operator operation, NumberKind kind, size_t width);

}  // namespace pinion
