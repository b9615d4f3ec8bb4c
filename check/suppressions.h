// The findings that the user has asked not to hear of.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/result.h"
#include "check/fault.h"

namespace pinion::check {

struct Suppression {
  std::optional<Fault> fault;  // Nothing for all.
  std::string pattern;         // For fnmatch.
};

// A failure names the line and its fault.
Result<std::vector<Suppression>> parse_suppressions(std::string_view text);

// Call it before the checks start.
std::optional<Failure> load_suppressions(const std::string& path);

// Whether a finding with that function, MPI call or file in a backtrace is left out.
bool is_suppressed(Fault fault, const char* name);

}  // namespace pinion::check
