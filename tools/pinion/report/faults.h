// The findings of PINION_CHECK: reads a rank's file, and merges those that are at the same lines.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "tools/pinion/report/symbolizer.h"

namespace pinion::report {

template <class Frames>
struct FaultOf {
  struct Scene {
    uint32_t rank;
    std::string role;  // Such as "begun by".
    std::string call;
    Frames frames;
  };

  std::string kind;
  std::string details;  // The first rank's.
  std::set<uint32_t> ranks;
  std::vector<Scene> scenes;
};

using RecordedFault = FaultOf<RecordedStack>;
using Fault = FaultOf<Stack>;

// False if some line could not be read.
bool parse_faults(std::string_view text, uint32_t rank, std::vector<RecordedFault>& faults);

std::vector<Fault> merge_faults(const std::vector<RecordedFault>& faults, Symbolizer& symbolizer);

// A line for each, and an indented one for each of its backtraces.
std::vector<std::string> describe_faults(const std::vector<Fault>& faults);

}  // namespace pinion::report
