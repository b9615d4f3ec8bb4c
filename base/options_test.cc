#include "base/options.h"

#include <gtest/gtest.h>

#include "base/option_values.h"

namespace pinion {
namespace {

ParsedOptions parse(std::vector<const char*> environment) {
  environment.push_back(nullptr);
  return parse_options(environment.data());
}

TEST(Options, SizesInEverySpelling) {
  for (const char* text : {"64m", "64M", "64MB", "64MiB", " 64 mib ", "65536k", "67108864"}) {
    EXPECT_EQ(parse_size(text), 64 << 20) << text;
  }
  EXPECT_EQ(parse_size("1.5G"), 3U << 29);
  EXPECT_EQ(parse_size("0"), 0);
  for (const char* text : {"", "M", "-1", "1.5", "1..2M", ".", "64MM", "6 4", "0x10", "1e6",
                           "18446744073709551616", "16777216T", "9999999999999999999999999999"}) {
    EXPECT_EQ(parse_size(text), std::nullopt) << text;
  }
}

TEST(Options, SwitchesInEverySpelling) {
  for (const char* text : {"1", "true", "Yes", " ON\r\n"}) EXPECT_EQ(parse_switch(text), true);
  for (const char* text : {"0", "FALSE", "no", "off"}) EXPECT_EQ(parse_switch(text), false);
  EXPECT_EQ(parse_switch("2"), std::nullopt);
}

TEST(Options, Lanes) {
  const auto lanes = [](const char* entry) { return parse({entry}).options.lanes; };
  EXPECT_EQ(lanes("PINION_LANES=Auto"), (LaneChoice{true, true, true}));
  EXPECT_EQ(lanes("PINION_LANES= verbs , SHM"), (LaneChoice{false, true, true}));
  EXPECT_EQ(lanes("PINION_LANES=verbs"), (LaneChoice{false, false, true}));
  EXPECT_EQ(lanes("PINION_LANES=host"), (LaneChoice{false, false, false}));
  for (const char* entry : {"PINION_LANES=,", "PINION_LANES=shm,host", "PINION_LANES=auto,shm"}) {
    EXPECT_NE(parse({entry}).error, "") << entry;
  }
}

TEST(Options, Progress) {
  EXPECT_TRUE(parse({}).options.progress_thread);
  EXPECT_FALSE(parse({"PINION_PROGRESS_THREAD= Off"}).options.progress_thread);
  EXPECT_FALSE(parse({"PINION_PROGRESS_THREAD=0"}).options.progress_thread);
  for (const auto& [entry, mode] : {std::pair("PINION_WAIT=", WaitMode::kAuto),
                                    {"PINION_WAIT=auto", WaitMode::kAuto},
                                    {"PINION_WAIT=SPIN", WaitMode::kSpin},
                                    {"PINION_WAIT= sleep ", WaitMode::kSleep}}) {
    const ParsedOptions parsed = parse({entry});
    EXPECT_EQ(parsed.options.wait, mode) << entry;
    EXPECT_EQ(parsed.error, "") << entry;
  }
  for (const char* entry : {"PINION_WAIT=yield", "PINION_WAIT=1", "PINION_PROGRESS_THREAD=auto"}) {
    EXPECT_NE(parse({entry}).error, "") << entry;
  }
}

TEST(Options, UserfaultfdIsASwitchOrAuto) {
  EXPECT_EQ(parse({"PINION_USERFAULTFD=Auto"}).options.userfaultfd, Userfaultfd::kAuto);
  EXPECT_EQ(parse({"PINION_USERFAULTFD=1"}).options.userfaultfd, Userfaultfd::kOn);
  EXPECT_EQ(parse({"PINION_USERFAULTFD=off"}).options.userfaultfd, Userfaultfd::kOff);
  EXPECT_NE(parse({"PINION_USERFAULTFD=hmm"}).error, "");
}

TEST(Options, VerbsDevicesAreAList) {
  const std::vector<PortName> both = {{"mlx5_0", 1}, {"mlx5_2", 0}};
  for (const char* entry :
       {"PINION_VERBS_DEVICE=mlx5_0:1,mlx5_2", "PINION_VERBS_DEVICE=mlx5_0:1 mlx5_2\r",
        "PINION_VERBS_DEVICE= mlx5_0:1, mlx5_2,"}) {
    EXPECT_EQ(parse({entry}).options.verbs.ports, both) << entry;
  }
  EXPECT_NE(parse({"PINION_VERBS_DEVICE=,"}).error, "");
}

TEST(Options, PinionsVariablesComeBeforeThoseOfUcx) {
  const ParsedOptions parsed =
      parse({"PINION_VERBS_PKEY=3", "UCX_IB_PKEY=4", "UCX_IB_SL=2", "UCX_IB_GID_INDEX=auto"});
  EXPECT_EQ(parsed.options.verbs.partition, 3);
  EXPECT_EQ(parsed.options.verbs.service_level, 2);
  EXPECT_FALSE(parsed.options.verbs.gid_index);
  EXPECT_EQ(parsed.error, "");
}

TEST(Options, Verbs) {
  const VerbsOptions verbs = parse({"PINION_VERBS_DEVICE= rocep1S0:2 ", "PINION_VERBS_PKEY=0X8001",
                                    "PINION_VERBS_GID_INDEX=0"})
                                 .options.verbs;
  EXPECT_EQ(verbs.ports, (std::vector<PortName>{{"rocep1S0", 2}}));
  EXPECT_EQ(verbs.partition, 0x8001);
  EXPECT_EQ(verbs.gid_index, 0);
  for (const char* entry :
       {"PINION_VERBS_DEVICE=a:", "PINION_VERBS_DEVICE=:1", "PINION_VERBS_DEVICE=a,b:x",
        "PINION_VERBS_PKEY=0x", "PINION_VERBS_PKEY=0", "PINION_VERBS_SERVICE_LEVEL=16",
        "PINION_VERBS_GID_INDEX=-1"}) {
    EXPECT_NE(parse({entry}).error, "") << entry;
  }
}

TEST(Options, ABadValueGivesOneLineAndSparesTheRest) {
  const ParsedOptions parsed = parse({"PINION_DEREG=so\non", "PINION_LOG=debug", "PATH=x"});
  EXPECT_EQ(parsed.error,
            R"(PINION_DEREG="so\x0aon" is not valid; valid values: lazy, free, eager)");
  EXPECT_EQ(parsed.options.log, LogLevel::kDebug);
  EXPECT_TRUE(parsed.warnings.empty());
}

TEST(Options, AFolderKeepsItsCase) {
  EXPECT_EQ(parse({"PINION_STATS= My=Stats "}).options.stats, "My=Stats");
}

TEST(Options, OffNamesNoFolder) {
  for (const std::string word : {"off", " OFF ", "0", "False", "no"}) {
    const ParsedOptions parsed =
        parse({("PINION_STATS=" + word).c_str(), ("PINION_TRACE=" + word).c_str()});
    EXPECT_EQ(parsed.options.stats + parsed.options.trace + parsed.error, "") << word;
  }
  for (const char* word : {"./off", "off/", "offline", "00", "on", "1"}) {
    EXPECT_EQ(parse_folder(word), word);
  }
}

TEST(Options, AnUnknownNameGetsTheNearestOne) {
  for (const auto& [entry, nearest] : {std::pair("PINION_STAST=x", "PINION_STATS?"),
                                       {"PINION_LOG_LEVEL=1", "PINION_LOG?"},
                                       {"PINION_ALLOC=1", "PINION_ALLOC_MEM?"},
                                       {"pinion_lanes=shm", "PINION_LANES?"},
                                       {"PINION_MAX_REGIONS=1", "PINION_CACHE_MAX_REGIONS?"}}) {
    const ParsedOptions parsed = parse({entry});
    ASSERT_EQ(parsed.warnings.size(), 1) << entry;
    EXPECT_TRUE(parsed.warnings[0].ends_with(nearest)) << parsed.warnings[0];
  }
}

}  // namespace
}  // namespace pinion
