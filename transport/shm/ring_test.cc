#include "transport/shm/ring.h"

#include <gtest/gtest.h>

#include <random>
#include <thread>

#include "base/spin_lock.h"
#include "transport/shm/copy_policy.h"

namespace pinion::transport::shm {
namespace {

TEST(Ring, CarriesPacketsOfEverySizeBetweenThreads) {
  constexpr uint32_t kPackets = 100000;
  constexpr RingShape kShape{8, 8192};
  const Mapping memory = Mapping::anonymous(kShape.footprint());
  std::vector<std::byte> source(kShape.bytes);
  for (size_t i = 0; i < source.size(); ++i) source[i] = static_cast<std::byte>(i * 7 + i / 256);

  const std::jthread sender([&] {
    RingWriter writer(memory.data(), kShape);
    StorePolicy stores;
    std::mt19937 random(1);
    for (uint32_t i = 0; i < kPackets; ++i) {
      const uint32_t size = random() % ((kShape.bytes / 2 >> random() % 10) + 1);
      std::byte* room = nullptr;
      spin_until([&] { return (room = writer.reserve(size)) != nullptr; });
      if (size >= StorePolicy::kLeastSize) {
        stores.pack(Buffer::of(source.data(), source.size()), i % 999, size, room);
      } else {
        copy_bytes(room, &source[i % 999], size);
      }
      writer.commit({i, 0, size, 0}, size);
    }
  });

  RingReader reader(memory.data(), kShape);
  size_t wrong = 0;
  for (uint32_t i = 0; i < kPackets; ++i) {
    const Cell* cell = nullptr;
    spin_until([&] { return (cell = reader.peek()) != nullptr; });
    const Bytes payload = reader.payload(*cell);
    const bool right = cell->header.subject == i && cell->header.size == payload.size() &&
                       std::equal(payload.begin(), payload.end(), &source[i % 999]);
    wrong += right ? 0 : 1;
    reader.consume(*cell);
  }
  EXPECT_EQ(wrong, 0);
}

}  // namespace
}  // namespace pinion::transport::shm
