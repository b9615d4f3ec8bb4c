#include "base/statistics.h"

#include <gtest/gtest.h>

namespace pinion {
namespace {

TEST(Statistics, TextStaysText) {
  const std::string json = statistics_json({7, 0, 1}, {{"topic", "a\"b\\c\n\xff"}});
  EXPECT_NE(json.find(R"("topic": "a\u0022b\u005cc\u000a\u00ff")"), std::string::npos) << json;
}

}  // namespace
}  // namespace pinion
