#include <algorithm>

#include "tools/pinion/report/page.h"
#include "tools/pinion/report/summary.h"
#include "tools/pinion/report/words.h"
#include "tools/pinion/text.h"

namespace pinion::report {
namespace {

constexpr int kChartUnits = 1000;  // Along each axis.

void write_section(const char* title, const std::vector<std::string>& lines, std::string& out) {
  if (!lines.empty()) out += element("h2", title);
  for (const std::string& line : lines) append(out, element("p", line), "\n");
}

void write_profile(const Findings& findings, size_t top, std::string& out) {
  const Profile& profile = findings.job.statistics.profile;
  if (profile.empty()) return;
  write_section("Where the time went", describe_time(findings.job.statistics), out);
  if (const Table table = table_of_functions(profile, top); !table.rows.empty())
    out += table.as_html();
  for (const std::string& line : describe_forwarding(profile, top))
    out += element("p", line, "dim");
  if (findings.call_sites.empty()) return;
  append(out, element("h2", "The costliest calls"),
         table_of_call_sites(profile, findings.call_sites, top).as_html());
}

void write_routes(const Statistics& statistics, std::string& out) {
  if (statistics.ranks.empty()) return;
  append(out, element("h2", "Where the bytes went"), "<table>\n");
  for (const Route& route : routes_of(statistics)) {
    append(out, "<tr>", element("td", route.name, "name"), element("td", route.amount(), "number"),
           element("td", route.why), "</tr>\n");
  }
  out += "</table>\n";
}

void write_sites(const std::vector<Site>& sites, size_t top, std::string& out) {
  if (sites.empty()) return;
  append(out, element("h2", "Which lines caused it"), "<table id=\"sites\"><tr>");
  for (const char* title : {"time", "share", "count", "bytes"}) {
    out += element("th", title, "number");
  }
  out += "</tr>\n";
  const uint64_t total = total_ns(sites);
  for (size_t at = 0; at < std::min(top, sites.size()); ++at) {
    out += "<tr>";
    for (const std::string& cell : figures_of(sites[at], total))
      out += element("td", cell, "number");
    append(out, "<td>", element("b", sites[at].title()));
    for (const std::string& line : describe_site(sites[at])) out += element("div", line, "dim");
    out += "</td></tr>\n";
  }
  out += "</table>\n";
  const std::string missing = describe_missing_lines({sites.data(), std::min(top, sites.size())});
  if (!missing.empty()) out += element("p", missing, "dim");
  if (sites.size() > top) {
    out += element("p", concat("and ", count_text(sites.size() - top), " more; --top shows them"),
                   "dim");
  }
}

void write_advice(const std::vector<Advice>& all, std::string& out) {
  out += element("h2", "What to change");
  if (all.empty()) out += element("p", kNothingToChange);
  for (const Advice& advice : all) {
    append(out, "<div class=\"advice\">", element("p", describe_finding(advice)),
           element("b", advice.remedy), "</div>\n");
  }
}

std::string outline(const Timeline& pinned, uint64_t Timeline::Step::*bound, uint64_t end_ns,
                    uint64_t peak) {
  std::string path = formatted("M0 %d", kChartUnits);
  double time = 0;
  for (auto at = pinned.steps().begin(); at != pinned.steps().end();) {
    const uint64_t bytes = *at.*bound;
    for (; at != pinned.steps().end() && *at.*bound == bytes; ++at) time += pinned.step_ns();
    path += formatted("V%.0fH%.0f", kChartUnits * (1 - static_cast<double>(bytes) / peak),
                      kChartUnits * std::min(1.0, time / end_ns));
  }
  return path + formatted("V%dZ", kChartUnits);
}

void write_charts(const std::vector<RankTrace>& ranks, std::string& out) {
  uint64_t end_ns = 1;
  uint64_t peak = 0;
  for (const RankTrace& rank : ranks) {
    end_ns = std::max(end_ns, rank.pinned.end_ns());
    peak = std::max(peak, rank.pinned.peak());
  }
  if (peak == 0) return;
  append(out, element("h2", "Pinned bytes over time"),
         element("p", "Dark: pinned throughout that moment. Light: pinned and released within it.",
                 "dim"),
         "<div id=\"pinned\">\n");
  for (const RankTrace& rank : ranks) {
    const auto host = rank.notes.find("host");
    const std::string caption = concat(
        "Rank ", std::to_string(rank.rank), host != rank.notes.end() ? " on " + host->second : "",
        ": at most ", size_text(rank.pinned.peak()), rank.exited ? "" : "; its trace has no end");
    append(out, "<figure>", element("figcaption", caption), "<div class=\"axis bytes\">",
           element("span", size_text(peak)), "<span>0</span></div>",
           formatted(R"(<svg viewBox="0 0 %d %d" preserveAspectRatio="none">)", kChartUnits,
                     kChartUnits),
           R"(<path class="most" d=")", outline(rank.pinned, &Timeline::Step::most, end_ns, peak),
           R"("/><path d=")", outline(rank.pinned, &Timeline::Step::least, end_ns, peak),
           R"("/></svg><div class="axis time"><span>0</span>)", element("span", time_text(end_ns)),
           "</div></figure>\n");
  }
  out += "</div>\n";
}

}  // namespace

std::string as_html(const Findings& findings, size_t top) {
  const std::string title = headline(findings.job);
  std::string out = concat(kPageHead, element("title", title), element("h1", title), "\n");
  write_section("Problems with the input", findings.problems, out);
  write_section("What PINION_CHECK found", describe_faults(findings.faults), out);
  write_profile(findings, top, out);
  write_routes(findings.job.statistics, out);
  write_section("What registration cost", describe_cost(findings), out);
  if (findings.faults.empty() || !findings.advice.empty()) write_advice(findings.advice, out);
  write_sites(findings.sites, top, out);
  if (const std::string flames = flame_graph(findings.paths); !flames.empty()) {
    append(out, element("h2", "Time by call path"),
           element("p",
                   "Callers are above. Orange is the program's own code. Click to zoom in, and "
                   "on a caller to zoom out.",
                   "dim"),
           flames);
  }
  write_charts(findings.job.tally.ranks, out);
  write_section("Live at exit", describe_live(findings, top), out);
  return out + kPageScript;
}

}  // namespace pinion::report
