// The results as text, as JSON and as a page.

#include <jansson.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "base/version.h"
#include "tools/pinion/paths.h"
#include "tools/pinion/report/page.h"
#include "tools/pinion/report/table.h"
#include "tools/pinion/report/words.h"
#include "tools/pinion/verify/results.h"

namespace pinion::verify {
namespace {

using report::append;
using report::concat;
using report::counted;
using report::element;
using report::Table;

constexpr const char* kNoSettings = "None: change nothing.";

const char* name_of(CheckResult::Status status) {
  constexpr std::array kNames = {"passed", "failed", "skipped"};
  return kNames[static_cast<size_t>(status)];
}

std::string title_of(const Results& results) {
  return concat("pinion verify: ", counted(results.ranks, "rank"), " on ",
                counted(results.nodes, "node"), ", ", results.version,
                results.variables.empty() ? "" : ", with ", joined(results.variables, " "));
}

std::string describe_carriage(const Results& results) {
  if (results.setup.empty()) return "";
  std::string text =
      concat("In the checks, Pinion carried ", size_text(results.bytes_by_shm),
             " by shared memory and ", size_text(results.bytes_by_verbs), " by RDMA.");
  const auto verbs = results.setup.find("verbs");
  if (verbs != results.setup.end() && (results.nodes > 1 || results.bytes_by_verbs > 0)) {
    append(text, " RDMA is ", report::with_units(verbs->second), ".");
  }
  return text;
}

std::string describe_method(const Results& results) {
  return concat(
      "The time of one message or call: the median of ", counted(results.rounds, "job"),
      " each, run in turns. A speed-up above 1 means that Pinion is faster; ~ marks one "
      "within the spread of the jobs. Other work on these cores makes the times worthless.");
}

Table table_of_checks(const Results& results) {
  Table table{{{"check"}, {"result"}, {""}}};
  for (const CheckResult& check : results.checks)
    table.rows.push_back({check.name, name_of(check.status), check.detail});
  return table;
}

Table table_of_timings(std::span<const Timing> timings) {
  Table table{
      {{"pattern"}, {"size", true}, {"host MPI", true}, {"Pinion", true}, {"speed-up", true}}};
  const bool has_heap = !timings[0].with_heap.empty();
  if (has_heap)
    table.columns.insert(table.columns.end(), {{"shared heap", true}, {"speed-up", true}});
  const auto time = [](double nanoseconds) { return time_text(std::llround(nanoseconds)); };
  for (const Timing& row : timings) {
    const bool starts = &row == timings.data() || (&row - 1)->pattern != row.pattern;
    table.rows.push_back({starts ? row.pattern : "", size_text(row.bytes), time(row.host_time()),
                          time(row.own_time()),
                          formatted("%s%.2f", row.is_clear() ? "" : "~", row.speed_up())});
    if (!has_heap) continue;
    table.rows.back().push_back(time(row.heap_time()));
    table.rows.back().push_back(formatted("%.2f", row.heap_speed_up()));
  }
  return table;
}

// Runs of timings that agree in `member`.
std::vector<std::span<const Timing>> runs_of(std::span<const Timing> timings,
                                             std::string Timing::*member) {
  std::vector<std::span<const Timing>> runs;
  while (!timings.empty()) {
    const auto end = std::ranges::find_if(
        timings, [&](const Timing& row) { return row.*member != timings[0].*member; });
    runs.emplace_back(timings.begin(), end);
    timings = timings.subspan(runs.back().size());
  }
  return runs;
}

std::string lines_to_set(const Results& results) {
  std::string shell;
  std::string module;
  for (const Setting& setting : results.settings()) {
    append(shell, "  # ", setting.why, "\n  export ", setting.name, "=", setting.value, "\n");
    append(module, "  setenv ", setting.name, " ", setting.value, "\n");
  }
  if (shell.empty() && results.rounds < kTellingRounds) {
    return formatted("  None: advice on speed needs --rounds %zu or more.\n", kTellingRounds);
  }
  return shell.empty() ? concat("  ", kNoSettings, "\n")
                       : concat(shell, "  # Or in a module file:\n", module);
}

// Time over size, with both axes logarithmic.
std::string chart_of(std::span<const Timing> rows) {
  double least = rows[0].own_time();
  double most = least;
  for (const Timing& row : rows) {
    least = std::min({least, row.host_time(), row.own_time()});
    most = std::max({most, row.host_time(), row.own_time()});
  }
  const auto place = [](double value, double from, double to) {
    return to > from ? 100 * std::log(value / from) / std::log(to / from) : 50;
  };
  const auto curve = [&](const char* kind, double (Timing::*time)() const) {
    std::string points;
    for (const Timing& row : rows) {
      points += formatted("%.1f,%.1f ", place(row.bytes, rows[0].bytes, rows.back().bytes),
                          100 - place((row.*time)(), least, most));
    }
    return concat("<polyline class=\"", kind, "\" points=\"", points, "\"/>");
  };
  return concat("<figure>", element("figcaption", rows[0].pattern), R"(<div class="axis bytes">)",
                element("span", time_text(std::llround(most))),
                element("span", time_text(std::llround(least))),
                R"(</div><svg viewBox="0 -3 100 106" preserveAspectRatio="none">)",
                curve("host", &Timing::host_time), curve("pinion", &Timing::own_time),
                R"(</svg><div class="axis time">)", element("span", size_text(rows[0].bytes)),
                element("span", size_text(rows.back().bytes)), "</div></figure>\n");
}

template <class Items, class Convert>
json_t* list_of(const Items& items, Convert convert) {
  json_t* array = json_array();
  for (const auto& item : items) json_array_append_new(array, convert(item));
  return array;
}

}  // namespace

std::string as_text(const Results& results) {
  std::string out =
      concat(title_of(results), "\n\nIs the data right?\n", table_of_checks(results).as_text(),
             wrapped(describe_carriage(results), 2));
  if (!results.timings.empty())
    append(out, "\nIs it faster?\n", wrapped(describe_method(results), 2));
  for (const auto group : runs_of(results.timings, &Timing::group)) {
    Table table = table_of_timings(group);
    table.columns[0].title = group[0].group;
    append(out, "\n", table.as_text());
  }
  return concat(out, "\nVerdict\n", wrapped(results.verdict(), 2), "\nSettings for this machine\n",
                lines_to_set(results));
}

std::string as_html(const Results& results) {
  std::string out = concat(
      report::kPageHead, element("title", title_of(results)), element("h1", title_of(results)),
      "<div class=\"advice\">", element("b", results.verdict()), "</div>\n",
      element("h2", "Settings for this machine"), element("pre", lines_to_set(results)),
      element("h2", "Is the data right?"), table_of_checks(results).as_html(),
      element("p", describe_carriage(results), "dim"));
  if (!results.timings.empty()) {
    append(out, element("h2", "Is it faster?"), element("p", describe_method(results), "dim"),
           element("p",
                   "Solid blue is Pinion, and dashed grey the host MPI. Lower is better. Both axes "
                   "are logarithmic.",
                   "dim"));
  }
  for (const auto group : runs_of(results.timings, &Timing::group)) {
    append(out, element("h3", group[0].group), "<div class=\"curves\">\n");
    for (const auto pattern : runs_of(group, &Timing::pattern))
      append(out, "<div>", chart_of(pattern), table_of_timings(pattern).as_html(), "</div>");
    out += "</div>\n";
  }
  return out;
}

std::string as_json(const Results& results) {
  const auto check = [](const CheckResult& each) {
    return json_pack("{ss ss ss}", "name", each.name.c_str(), "status", name_of(each.status),
                     "detail", each.detail.c_str());
  };
  const auto timing = [](const Timing& row) {
    return json_pack("{ss ss sI so so so sf}", "group", row.group.c_str(), "pattern",
                     row.pattern.c_str(), "bytes", static_cast<json_int_t>(row.bytes), "host_ns",
                     list_of(row.host, json_real), "pinion_ns", list_of(row.own, json_real),
                     "shared_heap_ns", list_of(row.with_heap, json_real), "speed_up",
                     row.speed_up());
  };
  const auto setting = [](const Setting& each) {
    return json_pack("{ss ss ss}", "name", each.name.c_str(), "value", each.value.c_str(), "why",
                     each.why.c_str());
  };
  json_t* means = json_object();
  for (const auto& [group, mean] : results.speed_ups())
    json_object_set_new(means, group.c_str(), json_real(mean));
  const auto number = [](uint64_t value) { return static_cast<json_int_t>(value); };
  json_t* root = json_pack(
      "{si ss sb ss ss ss sI sI so s{sI sI sI} so so so sf so}", "format", 1, "version", kVersion,
      "right", results.is_right(), "verdict", results.verdict().c_str(), "library",
      harmless(results.library).c_str(), "mpi", results.version.c_str(), "ranks",
      number(results.ranks), "nodes", number(results.nodes), "variables",
      list_of(results.variables, [](const std::string& text) { return json_string(text.c_str()); }),
      "carried_bytes", "shm", number(results.bytes_by_shm), "verbs", number(results.bytes_by_verbs),
      "mapped", number(results.bytes_mapped), "checks", list_of(results.checks, check), "timings",
      list_of(results.timings, timing), "speed_ups", means, "shared_heap_gain", results.heap_gain(),
      "settings", list_of(results.settings(), setting));
  char* text = json_dumps(root, JSON_INDENT(2) | JSON_REAL_PRECISION(6));
  std::string out = concat(text, "\n");
  free(text);
  json_decref(root);
  return out;
}

}  // namespace pinion::verify
