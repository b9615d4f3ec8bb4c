#include "base/pointer_map.h"

#include <gtest/gtest.h>

#include <array>
#include <random>

namespace pinion {
namespace {

TEST(PointerMap, AgreesWithAnArray) {
  std::mt19937 random(1);
  std::array<int, 7> values{};
  std::array<int*, 500> model{};
  std::array<uint64_t, model.size()> keys{};
  for (size_t i = 1; i < keys.size(); ++i) keys[i] = uint64_t{random()} << 16 | i;
  PointerMap<int> map;
  for (int step = 0; step < 100000; ++step) {
    const size_t i = random() % model.size();
    ASSERT_EQ(map.find(keys[i]), model[i]);
    if (random() % 2 == 0) {
      map.insert(keys[i], model[i] = &values[random() % values.size()]);
    } else {
      ASSERT_EQ(map.erase(keys[i]), std::exchange(model[i], nullptr));
    }
  }
}

}  // namespace
}  // namespace pinion
