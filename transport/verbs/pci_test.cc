#include "transport/verbs/pci.h"

#include <gtest/gtest.h>

namespace pinion::transport::verbs {
namespace {

constexpr const char* kGpu =
    "/sys/devices/pci0000:16/0000:16:02.0/0000:17:00.0/0000:18:00.0/0000:19:00.0";

TEST(Pci, BehindOneSwitchIsNear) {
  EXPECT_FALSE(are_far_apart(
      kGpu, "/sys/devices/pci0000:16/0000:16:02.0/0000:17:00.0/0000:18:04.0/0000:1a:00.0"));
}

TEST(Pci, BehindAnotherPortOrSocketIsFar) {
  EXPECT_TRUE(are_far_apart(kGpu, "/sys/devices/pci0000:16/0000:16:04.0/0000:1b:00.0"));
  EXPECT_TRUE(are_far_apart(kGpu, "/sys/devices/pci0000:97/0000:97:02.0/0000:98:00.0"));
}

TEST(Pci, HopsCountTheLinks) {
  EXPECT_EQ(
      hops_between(kGpu,
                   "/sys/devices/pci0000:16/0000:16:02.0/0000:17:00.0/0000:18:04.0/0000:1a:00.0"),
      4);
  EXPECT_EQ(hops_between(kGpu, "/sys/devices/pci0000:16/0000:16:04.0/0000:1b:00.0"), 6);
  EXPECT_EQ(hops_between(kGpu, "/sys/devices/pci0000:97/0000:97:02.0/0000:98:00.0"), UINT8_MAX);
  EXPECT_EQ(hops_between(kGpu, ""), UINT8_MAX);
}

TEST(Pci, WithoutATopologyNothingIsFar) {
  for (const char* adapter :
       {"/sys/devices/pci0000:00/0000:00:05.0", "/sys/devices/virtual/infiniband/rxe0", ""}) {
    EXPECT_FALSE(are_far_apart(kGpu, adapter)) << adapter;
  }
}

}  // namespace
}  // namespace pinion::transport::verbs
