// What `pinion doctor` has found out.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/options.h"

namespace pinion::doctor {

enum class Status {
  kOk,
  kAbsent,   // The machine has no such thing, which is no fault.
  kLimited,  // Jobs run, on a slower path.
  kFailed,   // It is there, or asked for, and does not work.
};

struct Finding {
  std::string check;
  Status status;
  std::string detail;
  std::string remedy{};
  std::string subject{};  // The port, file or variable, for a check that has several.
};

using Findings = std::vector<Finding>;

struct Settings {
  Options options;
  size_t seconds;  // For each probe.
};

// The way that each kind of message would take, by the names of docs/running.md.
struct Paths {
  const char* within_node;
  const char* between_nodes;
  const char* device_within_node;
  const char* device_between_nodes;
};

struct Remedy {
  std::string_view symptom;  // Part of a cause. Empty for the last resort.
  const char* advice;
};

inline bool mentions(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

// The first of `remedies` that fits.
inline const char* remedy_for(std::string_view cause, std::span<const Remedy> remedies) {
  for (const Remedy& remedy : remedies) {
    if (mentions(cause, remedy.symptom)) return remedy.advice;
  }
  return "";
}

}  // namespace pinion::doctor
