#include <algorithm>

#include "tools/pinion/report/summary.h"
#include "tools/pinion/report/words.h"
#include "tools/pinion/text.h"

namespace pinion::report {
namespace {

// The text stays short with so many, if only the first has its callers.
constexpr size_t kFewLines = 3;

constexpr size_t kFewFunctions = 6;

void print_profile(const Findings& findings, std::optional<size_t> top, std::string& out) {
  const Statistics& statistics = findings.job.statistics;
  const Profile& profile = statistics.profile;
  if (profile.empty()) return;
  out += "\nWhere the time went\n";
  for (const std::string& line : describe_time(statistics)) out += wrapped(line, 2);
  const size_t shown = top.value_or(kFewFunctions);
  if (const Table table = table_of_functions(profile, shown); !table.rows.empty())
    out += table.as_text();
  for (const std::string& line : describe_forwarding(profile, shown)) out += wrapped(line, 2);
}

void print_call_sites(const Findings& findings, std::optional<size_t> top, std::string& out) {
  const Profile& profile = findings.job.statistics.profile;
  if (findings.call_sites.empty()) return;
  append(out, "\nThe costliest calls\n",
         table_of_call_sites(profile, findings.call_sites, top.value_or(kFewLines)).as_text());
}

void print_routes(const Statistics& statistics, std::string& out) {
  out += "\nWhere the bytes went\n";
  if (statistics.ranks.empty()) out += "  Unknown: no rank lived to write its statistics\n";
  for (const Route& route : routes_of(statistics)) {
    out +=
        hanging(formatted("  %-14s %9s  ", route.name.c_str(), route.amount().c_str()), route.why);
  }
}

void print_sites(const std::vector<Site>& sites, std::optional<size_t> top, std::string& out) {
  if (sites.empty()) return;
  out += "\nWhich lines caused it\n";
  out += formatted("%10s %5s %8s %9s\n", "time", "share", "count", "bytes");
  const uint64_t total = total_ns(sites);
  const size_t shown = std::min(top.value_or(kFewLines), sites.size());
  for (size_t at = 0; at < shown; ++at) {
    const Site& site = sites[at];
    const bool in_full = top || at == 0;
    const auto [time, share, count, bytes] = figures_of(site, total);
    out += formatted("%10s %5s %8s %9s  %s\n", time.c_str(), share.c_str(), count.c_str(),
                     bytes.c_str(), (in_full ? site.title() : site.describe()).c_str());
    if (!in_full) continue;
    for (const std::string& line : describe_site(site)) append(out, "      ", line, "\n");
  }
  if (sites.size() > (top ? shown : 1)) {
    append(out, "  --top ", std::to_string(sites.size()), " shows every line, with its callers\n");
  }
  out += wrapped(describe_missing_lines({sites.data(), shown}), 2);
}

void print_advice(const std::vector<Advice>& all, std::string& out) {
  out += "\nWhat to change\n";
  if (all.empty()) append(out, "  ", kNothingToChange, "\n");
  for (size_t at = 0; at < all.size(); ++at) {
    out += hanging(formatted("%3zu. ", at + 1), describe_finding(all[at]));
    out += hanging("  -> ", all[at].remedy);
  }
}

void print_section(const char* title, const std::vector<std::string>& lines, std::string& out) {
  if (!lines.empty()) append(out, "\n", title, "\n");
  for (const std::string& line : lines) append(out, "  ", line, "\n");
}

}  // namespace

std::string as_text(const Findings& findings, std::optional<size_t> top) {
  std::string out = headline(findings.job) + "\n";
  print_section("What PINION_CHECK found", describe_faults(findings.faults), out);
  print_profile(findings, top, out);
  if (findings.faults.empty() || !findings.advice.empty()) print_advice(findings.advice, out);
  print_call_sites(findings, top, out);
  print_routes(findings.job.statistics, out);
  print_section("What registration cost", describe_cost(findings), out);
  print_sites(findings.sites, top, out);
  print_section("Live at exit", describe_live(findings, top.value_or(kFewLines)), out);
  return out;
}

}  // namespace pinion::report
