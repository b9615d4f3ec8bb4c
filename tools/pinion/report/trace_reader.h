// Reads one rank's trace into the job's tally.
#pragma once

#include <string>
#include <vector>

#include "tools/pinion/report/records.h"
#include "tools/pinion/report/tally.h"

namespace pinion::report {

// Adds all that comes before any damage, and returns what was wrong with the file.
std::vector<std::string> read_trace(Source source, Tally& tally);

}  // namespace pinion::report
