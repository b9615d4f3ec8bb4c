#include "tools/pinion/report/report.h"

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <cstdlib>

#include "base/log.h"
#include "tools/pinion/command.h"
#include "tools/pinion/report/findings.h"
#include "tools/pinion/report/words.h"

namespace pinion::report {
namespace {

constexpr size_t kTopInPage = 10;

enum class Output { kText, kJson, kFolded, kHtml };

struct Request {
  std::string folder;
  Output output = Output::kText;
  std::string page;
  std::string job;
  std::optional<size_t> top;
  std::vector<std::string> debug_folders;
};

std::optional<Failure> choose(Output output, Request& request) {
  if (request.output != Output::kText) return Failure{"give one of --json, --folded and --html"};
  request.output = output;
  return std::nullopt;
}

std::optional<Failure> set_option(const std::string& name, const std::string& value,
                                  Request& request) {
  if (value.empty() || value.starts_with("--")) return Failure{name + " needs a value"};
  if (name == "--html") {
    request.page = value;
    return choose(Output::kHtml, request);
  }
  if (name == "--job") {
    request.job = value;
  } else if (name == "--top") {
    const char* end = value.data() + value.size();
    size_t top = 0;
    if (std::from_chars(value.data(), end, top).ptr != end || top == 0) {
      return Failure{concat("--top needs a count from 1, not \"", value, "\"")};
    }
    request.top = top;
  } else {
    const std::unique_ptr<char, decltype(&free)> folder(realpath(value.c_str(), nullptr), &free);
    if (!folder) return Failure::from_errno(concat(name, " ", value).c_str());
    request.debug_folders.emplace_back(folder.get());
  }
  return std::nullopt;
}

Result<Request> parse_request(Arguments arguments) {
  Request request;
  for (size_t at = 0; at < arguments.size(); ++at) {
    const std::string word = arguments[at];
    const std::string name = word.substr(0, word.find('='));
    std::optional<Failure> failure;
    if (word == "--json" || word == "--folded") {
      failure = choose(word == "--json" ? Output::kJson : Output::kFolded, request);
    } else if (name == "--html" || name == "--job" || name == "--top" || name == "--debug-dir") {
      std::string value = word.substr(std::min(name.size() + 1, word.size()));
      if (name == word && at + 1 < arguments.size()) value = arguments[++at];
      failure = set_option(name, value, request);
    } else if (word.starts_with('-') || !request.folder.empty()) {
      failure = {concat("unknown argument \"", word, "\"")};
    } else {
      request.folder = word;
    }
    if (failure) return *failure;
  }
  if (request.folder.empty()) return Failure{"name the folder of PINION_TRACE or PINION_STATS"};
  return request;
}

std::string render(const Findings& findings, const Request& request) {
  switch (request.output) {
    case Output::kJson: return as_json(findings);
    case Output::kFolded: return as_folded(findings);
    case Output::kHtml: return as_html(findings, request.top.value_or(kTopInPage));
    default: return as_text(findings, request.top);
  }
}

void complain(const std::vector<std::string>& problems) {
  for (const std::string& problem : problems) log(LogLevel::kError, "%s", problem.c_str());
}

}  // namespace

int run(std::span<char* const> arguments) {
  const auto parsed = parse_request(arguments);
  if (!parsed) {
    complain({harmless(parsed.failure().reason) + "; see pinion report --help"});
    return kUsageStatus;
  }
  const Request& request = *parsed;
  Job job;
  Findings findings{job};
  auto failure = read_job(request.folder, request.job, job, findings.problems);
  if (!failure && request.output == Output::kFolded && job.tally.ranks.empty()) {
    failure = {"--folded needs the stacks of a trace, and this job has none; set PINION_TRACE"};
  }
  if (failure) {
    findings.problems.push_back(concat(harmless(request.folder), ": ", failure->reason));
    complain(findings.problems);
    return 1;
  }

  Symbolizer symbolizer(job.tally.catalogue, request.debug_folders);
  findings.sites = find_sites(job.tally, symbolizer);
  findings.leaks = find_leaks(job.tally, symbolizer);
  findings.call_sites = find_call_sites(job.statistics.profile, symbolizer);
  findings.faults = merge_faults(job.faults, symbolizer);
  findings.advice = advise_on_sites(job, findings.sites);
  for (Advice& advice : advise_on_statistics(job)) findings.advice.push_back(std::move(advice));
  for (Advice& advice : advise_on_profile(job.statistics))
    findings.advice.push_back(std::move(advice));
  if (std::ranges::count(findings.faults, "deadlock", &Fault::kind) > 0) {
    std::erase_if(findings.advice,
                  [](const Advice& advice) { return std::string_view(advice.kind) == "stuck"; });
  }
  if (request.output == Output::kFolded || request.output == Output::kHtml) {
    findings.paths = find_paths(job.tally, symbolizer);
  }
  for (const std::string& problem : symbolizer.problems()) findings.problems.push_back(problem);
  complain(findings.problems);
  return deliver(render(findings, request), request.page, "the report") ? 0 : 1;
}

}  // namespace pinion::report
