#include "base/data/pair_reduction.h"

#include <cstring>

#include "base/range.h"

namespace pinion {

template <class Value, class Index, bool takes_largest>
void reduce_pairs(uintptr_t left, uintptr_t right, size_t count) {
  using Pair = ValueAndIndex<Value, Index>;
  const auto load = [](uintptr_t at) {
    Pair pair;
    std::memcpy(&pair.value, pointer_to(at), sizeof(Value));
    std::memcpy(&pair.index, pointer_to(at + offsetof(Pair, index)), sizeof(Index));
    return pair;
  };
  for (size_t offset = 0; offset < count * sizeof(Pair); offset += sizeof(Pair)) {
    const Pair a = load(left + offset);
    const Pair b = load(right + offset);
    const bool better = takes_largest ? a.value > b.value : a.value < b.value;
    if (!better && !(a.value == b.value && a.index < b.index)) continue;
    std::memcpy(pointer_to(right + offset), &a.value, sizeof(Value));
    std::memcpy(pointer_to(right + offset + offsetof(Pair, index)), &a.index, sizeof(Index));
  }
}

#define PINION_PAIRS(Value, Index)                                               \
  template void reduce_pairs<Value, Index, false>(uintptr_t, uintptr_t, size_t); \
  template void reduce_pairs<Value, Index, true>(uintptr_t, uintptr_t, size_t)
PINION_PAIRS(float, int);
PINION_PAIRS(double, int);
PINION_PAIRS(long, int);
PINION_PAIRS(short, int);
PINION_PAIRS(int, int);
PINION_PAIRS(float, float);
PINION_PAIRS(double, double);
#undef PINION_PAIRS

}  // namespace pinion
