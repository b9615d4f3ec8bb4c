#include "tools/pinion/report/statistics.h"

#include <jansson.h>

#include <algorithm>
#include <memory>

#include "tools/pinion/report/json_input.h"
#include "tools/pinion/report/words.h"

namespace pinion::report {
namespace {

constexpr json_int_t kStatisticsFormat = 1;

Failure describe_syntax(const json_error_t& error) {
  if (json_error_code(&error) == json_error_premature_end_of_input) return {"it is cut"};
  return {concat("not Pinion's statistics: line ", std::to_string(error.line), " is not JSON (",
                 harmless(error.text), ")")};
}

}  // namespace

Result<RankStatistics> parse_statistics(std::string_view text) {
  if (text.empty()) return Failure{"it is empty"};
  if (text.size() > kMostStatisticsBytes) return Failure{"too large to be Pinion's statistics"};
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  json_error_t error;
  const OwnedJson root(json_loadb(text.data(), text.size(), JSON_ALLOW_NUL, &error));
  if (!root) return describe_syntax(error);

  const json_int_t format = json_integer_value(json_object_get(root.get(), "format"));
  if (format > kStatisticsFormat) {
    return Failure{concat("its format ", std::to_string(format), " is newer than format ",
                          std::to_string(kStatisticsFormat),
                          ", which this pinion reads; use the pinion that wrote it")};
  }
  if (format != kStatisticsFormat) return Failure{"not Pinion's statistics: it has no \"format\""};
  json_int_t rank = 0;
  json_int_t ranks = 0;
  json_t* counters = nullptr;
  if (json_unpack_ex(root.get(), &error, 0, "{s:I, s:I, s:o}", "rank", &rank, "ranks", &ranks,
                     "counters", &counters) != 0) {
    return Failure{concat("it is damaged: ", harmless(error.text))};
  }
  if (!json_is_object(counters)) return Failure{"it is damaged: \"counters\" is not an object"};
  if (rank < 0 || rank > INT32_MAX || ranks < 1 || ranks > INT32_MAX) {
    return Failure{"it is damaged: \"rank\" or \"ranks\" is out of range"};
  }

  RankStatistics statistics;
  statistics.job = string_in(json_object_get(root.get(), "job"));
  statistics.rank = rank;
  statistics.ranks = ranks;
  statistics.program = harmless(bytes_at(root.get(), "program"));
  statistics.ended = !json_is_false(json_object_get(root.get(), "ended"));
  statistics.profile = Profile::of_rank(root.get(), rank);
  const char* key = nullptr;
  json_t* value = nullptr;
  json_object_foreach(counters, key, value) {
    if (!json_is_integer(value) || json_integer_value(value) < 0) {
      return Failure{concat("it is damaged: the counter \"", harmless(key), "\" is not a count")};
    }
    statistics.counters[harmless(key)] = json_integer_value(value);
  }
  json_object_foreach(json_object_get(root.get(), "setup"), key, value) {
    statistics.setup[harmless(key)] = string_in(value);
  }
  return statistics;
}

void Statistics::add(const RankStatistics& rank) {
  ranks.insert(rank.rank);
  if (!rank.ended) unfinished.insert(rank.rank);
  if (program.empty()) program = rank.program;
  profile.add(rank.profile);
  for (const auto& [name, count] : rank.counters) counters[name] += count;
  for (const auto& [topic, said] : rank.setup) setup[topic][said].insert(rank.rank);
}

uint64_t Statistics::operator[](const std::string& counter) const {
  const auto at = counters.find(counter);
  return at != counters.end() ? at->second : 0;
}

std::string Statistics::sentence(const std::string& topic) const {
  const auto at = setup.find(topic);
  if (at == setup.end()) return "";
  const auto fewer = [](const auto& a, const auto& b) { return a.second.size() < b.second.size(); };
  return std::max_element(at->second.begin(), at->second.end(), fewer)->first;
}

}  // namespace pinion::report
