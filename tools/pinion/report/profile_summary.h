// The report's sentences and tables on the MPI profile.
#pragma once

#include "tools/pinion/report/statistics.h"
#include "tools/pinion/report/symbolizer.h"
#include "tools/pinion/report/table.h"

namespace pinion::report {

// A line of the program, the MPI function that it calls, and the time sampled there.
struct CallSite {
  std::string function;
  Stack stack;
  SampledTime time;
};

// The costliest first.
std::vector<CallSite> find_call_sites(const Profile& profile, Symbolizer& symbolizer);

// The share of MPI in the run, its spread over the ranks, and where an unfinished job was.
std::vector<std::string> describe_time(const Statistics& statistics);

// The `top` costliest.
Table table_of_functions(const Profile& profile, size_t top);
Table table_of_call_sites(const Profile& profile, const std::vector<CallSite>& sites, size_t top);

// For each reason, which of those functions went to the host MPI; and whether there are more.
std::vector<std::string> describe_forwarding(const Profile& profile, size_t top);

}  // namespace pinion::report
