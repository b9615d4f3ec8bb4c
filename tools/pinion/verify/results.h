// What the jobs have shown, and what follows from it.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "tools/pinion/children.h"

namespace pinion::verify {

struct CheckResult {
  enum class Status { kPassed, kFailed, kSkipped };

  std::string name;
  Status status;
  std::string detail{};
};

// Nanoseconds for one operation, from each job.
struct Timing {
  double host_time() const;
  double own_time() const;
  double heap_time() const;
  double speed_up() const { return host_time() / own_time(); }
  double heap_speed_up() const { return host_time() / heap_time(); }
  // Whether every job of one was quicker than every job of the other.
  bool is_clear() const;

  std::string group;
  std::string pattern;
  size_t bytes;
  std::vector<double> host{};
  std::vector<double> own{};
  std::vector<double> with_heap{};  // Empty unless the shared heap was tried.
};

struct Setting {
  std::string name;
  std::string value;
  std::string why;
};

// Fewer timed jobs lead to no setting.
constexpr size_t kTellingRounds = 3;

struct Results {
  bool is_right() const;
  // The geometric mean of a group's speed-ups, in the order of the timings.
  std::vector<std::pair<std::string, double>> speed_ups() const;
  // What the shared heap makes of Pinion's speed within a node, in the geometric mean over the
  // sizes that use it. 0 if it was not timed.
  double heap_gain() const;
  std::string verdict() const;
  std::vector<Setting> settings() const;

  std::string library;
  std::string version;
  size_t ranks = 0;
  size_t nodes = 0;
  size_t rounds = 0;
  Words variables;  // The PINION_ settings that were in force.
  uint64_t bytes_by_shm = 0;
  uint64_t bytes_by_verbs = 0;
  uint64_t bytes_mapped = 0;
  std::map<std::string, std::string> setup;
  std::vector<CheckResult> checks;
  std::vector<Timing> timings;
};

std::string as_text(const Results& results);
std::string as_json(const Results& results);
std::string as_html(const Results& results);

}  // namespace pinion::verify
