#include "base/data/layout.h"

#include <gtest/gtest.h>

#include <numeric>
#include <random>

namespace pinion {
namespace {

// A layout beside the plain list of its bytes' offsets.
struct Modelled {
  Layout::Ref layout;
  std::vector<ptrdiff_t> offsets;
};

Modelled random_layout(std::mt19937& random, int depth) {
  if (depth == 0) {
    std::vector<ptrdiff_t> offsets(random() % 18);
    std::iota(offsets.begin(), offsets.end(), 0);
    return {Layout::bytes(offsets.size()), offsets};
  }
  auto layout = std::make_shared<Layout>();
  std::vector<ptrdiff_t> offsets;
  for (size_t pieces = 1 + random() % 3; pieces > 0; --pieces) {
    const Modelled element = random_layout(random, random() % depth);
    const bool adjoins = random() % 2 == 0 && !offsets.empty();
    const ptrdiff_t offset = adjoins ? offsets.back() + 1 : ptrdiff_t{-50} + random() % 100;
    const ptrdiff_t stride = random() % 2 == 0 ? element.offsets.size() : random() % 60 - 20;
    const ptrdiff_t count = random() % 4;
    layout->append(offset, element.layout, count, stride);
    for (ptrdiff_t i = 0; i < count; ++i) {
      for (const ptrdiff_t inner : element.offsets) offsets.push_back(offset + i * stride + inner);
    }
  }
  return {layout, offsets};
}

TEST(Layout, AnyWindowPacksAndUnpacksAsTheModelSays) {
  constexpr size_t kMiddle = 1 << 15;
  std::mt19937 random(1);
  std::vector<std::byte> memory(2 * kMiddle);
  for (std::byte& byte : memory) byte = static_cast<std::byte>(random());
  for (int round = 0; round < 3000; ++round) {
    const auto [layout, offsets] = random_layout(random, 3);
    ASSERT_EQ(layout->size(), offsets.size());
    const size_t position = random() % (offsets.size() + 1);
    std::vector<std::byte> packed(random() % (offsets.size() - position + 1));
    layout->pack(address_of(&memory[kMiddle]), position, packed.size(), packed.data());

    std::vector<std::byte> unpacked(memory.size());
    std::vector<std::byte> expected(memory.size());
    layout->unpack(address_of(&unpacked[kMiddle]), position, packed.size(), packed.data());
    for (size_t i = 0; i < packed.size(); ++i) {
      const size_t at = kMiddle + offsets[position + i];
      ASSERT_EQ(packed[i], memory[at]) << "round " << round;
      expected[at] = memory[at];
    }
    ASSERT_TRUE(unpacked == expected) << "round " << round;
  }
}

TEST(Layout, RegularDataStaysOneRun) {
  const auto rows = Layout::repeat(Layout::repeat(Layout::bytes(8), 1000, 64), 1000, 64000);
  int runs = 0;
  rows->for_each_run(0, 0, rows->size(), [&](const pinion::Run&) { ++runs; });
  EXPECT_EQ(runs, 1);
  EXPECT_FALSE(rows->contiguous());
  EXPECT_TRUE(Layout::repeat(Layout::bytes(8), 1000, 8)->contiguous());
}

}  // namespace
}  // namespace pinion
