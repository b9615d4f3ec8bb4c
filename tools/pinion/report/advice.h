// Recognises what makes a job slow, and says what to change.
#pragma once

#include <string>
#include <vector>

#include "tools/pinion/report/folder.h"
#include "tools/pinion/report/sites.h"

namespace pinion::report {

struct Advice {
  const char* kind;  // For programs; docs/tracing.md lists them.
  std::string finding;
  std::string remedy;
  std::vector<size_t> sites;  // The indices of those that it concerns, the costliest first.
};

// What the traces show, in the order of the sites.
std::vector<Advice> advise_on_sites(const Job& job, const std::vector<Site>& sites);
// The fallbacks that the statistics name; and without traces, what their counters suggest.
std::vector<Advice> advise_on_statistics(const Job& job);

// What the times of the MPI calls show, in a run of a second or more.
std::vector<Advice> advise_on_profile(const Statistics& statistics);

}  // namespace pinion::report
