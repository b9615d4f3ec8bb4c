// Reads the statistics of ranks, and adds them up.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include "base/result.h"
#include "tools/pinion/report/profile.h"

namespace pinion::report {

// A real file has a few KiB, or some tens with call sites.
constexpr size_t kMostStatisticsBytes = 1 << 20;

struct RankStatistics {
  std::string job;  // Empty in an older file.
  uint32_t rank = 0;
  uint32_t ranks = 0;
  std::map<std::string, std::string> setup;
  std::map<std::string, uint64_t> counters;
  std::string program;  // Empty in an older file.
  bool ended = true;
  Profile profile;
};

Result<RankStatistics> parse_statistics(std::string_view text);

struct Statistics {
  void add(const RankStatistics& rank);
  // Over all ranks.
  uint64_t operator[](const std::string& counter) const;
  // What most ranks say on the topic, or nothing.
  std::string sentence(const std::string& topic) const;

  std::set<uint32_t> ranks;
  std::set<uint32_t> unfinished;
  std::string program;
  Profile profile;
  std::map<std::string, uint64_t> counters;
  // By topic: each sentence, and who says it.
  std::map<std::string, std::map<std::string, std::set<uint32_t>>> setup;
};

}  // namespace pinion::report
