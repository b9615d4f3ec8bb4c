// The report's sentences, which the text and the page share.
#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

#include "tools/pinion/report/findings.h"

namespace pinion::report {

constexpr const char* kNothingToChange =
    "Nothing: no sign of imbalance, needless registration or a slow fallback";

// As the JSON output spells them.
const char* name_of(trace::Reason reason);
const char* name_of(trace::Memory memory);

std::string headline(const Job& job);

struct Route {
  std::string name;
  uint64_t bytes;
  std::string why;
  bool is_complete = true;  // Otherwise more bytes than these may have gone this way.

  std::string amount() const;
};
// Empty without statistics.
std::vector<Route> routes_of(const Statistics& statistics);

Cost total_of(const std::vector<Site>& sites, trace::Owner owner);
uint64_t total_ns(const std::vector<Site>& sites);
std::vector<std::string> describe_cost(const Findings& findings);

// Time, share, count and bytes. Refused registrations count too.
std::array<std::string, 4> figures_of(const Site& site, uint64_t total_ns);
// The lines under a site's place: its call, its callers, its buffer's life.
std::vector<std::string> describe_site(const Site& site);
// Empty if each of them has its file and line.
std::string describe_missing_lines(std::span<const Site> sites);
std::string describe_finding(const Advice& advice);
std::vector<std::string> describe_live(const Findings& findings, size_t top);

}  // namespace pinion::report
