#include "tools/pinion/report/profile_summary.h"

#include <algorithm>
#include <span>

#include "tools/pinion/paths.h"
#include "tools/pinion/report/sites.h"
#include "tools/pinion/report/words.h"

namespace pinion::report {
namespace {

using Named = std::pair<std::string, FunctionProfile>;

std::vector<Named> costliest(const Profile& profile, size_t top) {
  std::vector<Named> functions(profile.functions.begin(), profile.functions.end());
  std::erase_if(functions, [](const Named& each) { return is_outside_run(each.first); });
  std::ranges::stable_sort(functions, std::greater(),
                           [](const Named& each) { return each.second.ns; });
  functions.resize(std::min(top, functions.size()));
  return functions;
}

std::string performer_of(const FunctionProfile& function, bool is_open) {
  uint64_t forwarded = 0;
  for (const auto& [reason, part] : function.forwarded) forwarded += part.calls;
  if (forwarded == 0) return is_open ? "(not ended)" : "Pinion";
  return forwarded == function.calls ? "host MPI"
                                     : share_text(forwarded, function.calls) + " host MPI";
}

}  // namespace

std::vector<CallSite> find_call_sites(const Profile& profile, Symbolizer& symbolizer) {
  std::map<std::pair<std::string, std::string>, CallSite> by_line;
  for (const auto& [site, time] : profile.samples) {
    const Stack stack = symbolizer.resolve(site.second);
    CallSite& merged =
        by_line.try_emplace({site.first, place_of(stack)}, CallSite{site.first, stack, {}})
            .first->second;
    merged.time.ns += time.ns;
    merged.time.ranks.insert(time.ranks.begin(), time.ranks.end());
  }
  std::vector<CallSite> sites;
  sites.reserve(by_line.size());
  for (auto& [line, site] : by_line) sites.push_back(std::move(site));
  std::ranges::stable_sort(sites, std::greater(),
                           [](const CallSite& site) { return site.time.ns; });
  return sites;
}

std::vector<std::string> describe_time(const Statistics& statistics) {
  const Profile& profile = statistics.profile;
  if (profile.empty()) return {};
  const RankTime total = profile.total();
  std::string share = concat("MPI took ", share_text(total.mpi_ns, total.run_ns), " of the run of ",
                             time_text(total.run_ns / profile.ranks.size()));
  if (profile.ranks.size() > 1) {
    const auto share_on = [&](uint32_t rank) {
      const RankTime& time = profile.ranks.at(rank);
      return concat(share_text(time.mpi_ns, time.run_ns), " on rank ", std::to_string(rank));
    };
    const auto [least, most] = profile.extremes();
    append(share, ": from ", share_on(least), " to ", share_on(most));
  }
  std::vector<std::string> lines = {share};
  if (!statistics.unfinished.empty()) {
    lines.push_back(concat("The job was killed or still runs: the figures of ",
                           ranks_text(statistics.unfinished), " end shortly before that"));
  }
  for (const auto& [function, open] : profile.open_calls) {
    lines.push_back(concat("Last seen in ", function, ", for up to ", time_text(open.longest_ns),
                           ": ", ranks_text(open.ranks)));
  }
  return lines;
}

Table table_of_functions(const Profile& profile, size_t top) {
  Table table{{{"function"},
               {"calls", true},
               {"sent", true},
               {"time", true},
               {"of run", true},
               {"max/mean", true},
               {"run by"}}};
  for (const auto& [name, function] : costliest(profile, top)) {
    const double imbalance = function.ns == 0 ? 1
                                              : static_cast<double>(function.most_ns) *
                                                    profile.ranks.size() / function.ns;
    table.rows.push_back(
        {name, count_text(function.calls), function.bytes ? size_text(*function.bytes) : "-",
         time_text(function.ns), share_text(function.ns, profile.total().run_ns),
         formatted("%.1f", imbalance),
         performer_of(function, profile.open_calls.contains(name) &&
                                    function.calls == profile.open_calls.at(name).ranks.size())});
  }
  return table;
}

Table table_of_call_sites(const Profile& profile, const std::vector<CallSite>& sites, size_t top) {
  Table table{{{"time", true}, {"of run", true}, {"call"}}};
  for (const CallSite& site : std::span(sites).first(std::min(top, sites.size()))) {
    table.rows.push_back({time_text(site.time.ns), share_text(site.time.ns, profile.total().run_ns),
                          concat(site.function, " in ", place_of(site.stack), ", on ",
                                 ranks_text(site.time.ranks))});
  }
  return table;
}

std::vector<std::string> describe_forwarding(const Profile& profile, size_t top) {
  std::map<std::string, Words> by_reason;
  for (const auto& [name, function] : costliest(profile, top)) {
    for (const auto& [reason, part] : function.forwarded) by_reason[reason].push_back(name);
  }
  std::vector<std::string> lines;
  lines.reserve(by_reason.size());
  for (const auto& [reason, names] : by_reason)
    lines.push_back(concat("Why the host MPI ran ", joined(names, ", "), ": ", reason));
  if (const size_t all = costliest(profile, SIZE_MAX).size(); all > top) {
    lines.push_back(concat("--top ", std::to_string(all), " shows every function"));
  }
  return lines;
}

}  // namespace pinion::report
