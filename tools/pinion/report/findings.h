// All that a report says, and the writers that say it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tools/pinion/report/advice.h"
#include "tools/pinion/report/folder.h"
#include "tools/pinion/report/profile_summary.h"
#include "tools/pinion/report/sites.h"

namespace pinion::report {

// A call path, outermost first, and the nanoseconds that its registrations cost.
struct Path {
  Stack frames;
  std::string leaf;  // The MPI call, and whose registration it was.
  uint64_t ns;
};

// Its strings are harmless (text.h), so a writer escapes only what its own format needs.
struct Findings {
  const Job& job;
  std::vector<Site> sites{};
  std::vector<Leak> leaks{};
  std::vector<CallSite> call_sites{};
  std::vector<Fault> faults{};
  std::vector<Advice> advice{};
  std::vector<Path> paths{};
  std::vector<std::string> problems{};
};

std::vector<Path> find_paths(const Tally& tally, Symbolizer& symbolizer);

// `top` bounds the length of each list. Without it, the text is kept to about a screen.
std::string as_text(const Findings& findings, std::optional<size_t> top);
std::string as_json(const Findings& findings);
std::string as_folded(const Findings& findings);
std::string as_html(const Findings& findings, size_t top);

// The flame graph, as elements of that page.
std::string flame_graph(const std::vector<Path>& paths);

}  // namespace pinion::report
