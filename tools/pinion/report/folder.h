// Finds the jobs in a folder, and reads the files of one.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/result.h"
#include "tools/pinion/report/faults.h"
#include "tools/pinion/report/statistics.h"
#include "tools/pinion/report/tally.h"

namespace pinion::report {

struct Job {
  std::string id;
  uint32_t ranks = 0;
  Statistics statistics;
  Tally tally;
  std::vector<RecordedFault> faults;
  std::vector<std::string> other_jobs;  // The ids of those in the same folder.
};

// Reads the job whose id starts with `wanted`: the latest if that is empty, and all as one if it is
// "all". Each file that is passed over, or read only in part, adds to `problems`.
std::optional<Failure> read_job(const std::string& folder, const std::string& wanted, Job& job,
                                std::vector<std::string>& problems);

}  // namespace pinion::report
