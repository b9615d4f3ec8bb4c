#include "tools/pinion/report/folder.h"

#include <dirent.h>
#include <fnmatch.h>

#include <algorithm>
#include <cinttypes>
#include <memory>
#include <tuple>

#include "tools/pinion/paths.h"
#include "tools/pinion/report/files.h"
#include "tools/pinion/report/progress.h"
#include "tools/pinion/report/trace_reader.h"
#include "tools/pinion/report/words.h"
#include "tools/pinion/text.h"

namespace pinion::report {
namespace {

constexpr size_t kMostNamed = 5;  // In one message.

// In the order in which they are trusted to date a job.
enum class Content { kFaults, kStatistics, kTrace };

struct Input {
  std::string name;
  Content content = Content::kStatistics;
  std::string job;
  uint32_t rank = 0;
  uint32_t ranks = 0;
  uint64_t size = 0;
  // The greatest is the latest job's. Copies have new dates, so a file's date is the last resort.
  std::tuple<bool, bool, uint64_t> recency;
};

// The files that each problem concerns, so that a thousand ranks make one message.
class Complaints {
 public:
  void add(const std::string& name, const std::string& problem) {
    names_[problem].push_back(harmless(name));
  }
  void move_to(std::vector<std::string>& problems) {
    for (const auto& [problem, names] : std::exchange(names_, {})) {
      problems.push_back(concat(listed(names), ": ", problem));
    }
  }
  static std::string listed(const std::vector<std::string>& names) {
    std::string text;
    for (size_t at = 0; at < std::min(names.size(), kMostNamed); ++at) {
      append(text, at > 0 ? ", " : "", names[at]);
    }
    if (names.size() > kMostNamed)
      append(text, " and ", count_text(names.size() - kMostNamed), " more");
    return text;
  }

 private:
  std::map<std::string, std::vector<std::string>> names_;
};

Result<std::vector<std::string>> list_folder(const std::string& folder) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder.c_str()), closedir);
  if (!listing) {
    return Failure{errno == ENOTDIR
                       ? "not a folder; name the one that PINION_TRACE or PINION_STATS named"
                       : std::strerror(errno)};
  }
  std::vector<std::string> names;
  while (const dirent* entry = readdir(listing.get())) {
    if (entry->d_name[0] != '.') names.emplace_back(entry->d_name);
  }
  std::sort(names.begin(), names.end());
  return names;
}

Result<std::string> read_start(const std::string& path, size_t most, struct stat& status) {
  auto file = open_regular_file(path);
  if (!file) return file.failure();
  if (fstat(file->get(), &status) != 0) return Failure::from_errno("cannot read");
  std::string start(std::min<uint64_t>(most, status.st_size), '\0');
  const auto size = read_some(*file, start);
  if (!size) return size.failure();
  start.resize(*size);
  return start;
}

Result<RankStatistics> read_statistics(const std::string& path, struct stat& status) {
  const auto text = read_start(path, kMostStatisticsBytes + 1, status);
  return text ? parse_statistics(*text) : text.failure();
}

Result<Input> identify(const std::string& folder, const std::string& name) {
  const auto is_named = [&](const char* pattern) { return fnmatch(pattern, name.c_str(), 0) == 0; };
  const std::string path = concat(folder, "/", name);
  struct stat status {};
  if (is_named("spawned.*")) return Failure{"a spawned job; name that folder for its report"};
  if (is_named("*.gz") || is_named("*.xz") || is_named("*.zst") || is_named("*.zip")) {
    return Failure{"passed over, since it is compressed"};
  }
  if (is_named("stats.*.json") || is_named("earlier.*.json")) {
    auto statistics = read_statistics(path, status);
    if (!statistics) return statistics.failure();
    const bool has_id = !statistics->job.empty();
    // Files without a job id are told apart by nothing but the number of ranks.
    return Input{name,
                 Content::kStatistics,
                 has_id ? statistics->job : "unnamed-" + std::to_string(statistics->ranks),
                 statistics->rank,
                 statistics->ranks,
                 0,
                 {has_id, is_named("stats.*"),
                  uint64_t{1000000000} * status.st_mtim.tv_sec + status.st_mtim.tv_nsec}};
  }
  if (const Words parts = split(name, ".");
      parts.size() == 4 && is_named("findings.[0-9]*.jsonl")) {
    if (stat(path.c_str(), &status) != 0) return Failure{std::strerror(errno)};
    const uint32_t rank = std::strtoul(parts[1].c_str(), nullptr, 10);
    return Input{name,
                 Content::kFaults,
                 harmless(parts[2]),
                 rank,
                 rank + 1,
                 0,
                 {true, true, uint64_t{1000000000} * status.st_mtime}};
  }
  const auto start = read_start(path, sizeof(trace::FileHeader), status);
  auto header = start ? parse_header(*start) : start.failure();
  if (header) {
    return Input{name,
                 Content::kTrace,
                 formatted("%016" PRIx64, header->job),
                 header->rank,
                 header->ranks,
                 static_cast<uint64_t>(status.st_size),
                 {true, true, header->start_ns}};
  }
  if (name.starts_with(trace::kFilePrefix) || name.ends_with(trace::kFileSuffix)) {
    return header.failure();
  }
  return Failure{"passed over, since it is neither a trace nor statistics"};
}

// The latest first.
std::vector<std::string> jobs_among(const std::vector<Input>& inputs) {
  std::map<std::string, const Input*> witnesses;
  for (const Input& input : inputs) {
    const Input*& witness = witnesses[input.job];
    if (witness == nullptr ||
        std::tie(input.content, input.recency) > std::tie(witness->content, witness->recency)) {
      witness = &input;
    }
  }
  std::vector<std::string> ids;
  ids.reserve(witnesses.size());
  for (const auto& [id, witness] : witnesses) ids.push_back(id);
  std::sort(ids.begin(), ids.end(), [&](const std::string& a, const std::string& b) {
    return witnesses[a]->recency > witnesses[b]->recency;
  });
  return ids;
}

std::vector<std::string> read_input(const std::string& path, const Input& input, Job& job,
                                    Progress& progress) {
  struct stat status {};
  if (input.content == Content::kFaults) {
    const auto text = read_start(path, 256 * kMiB, status);
    if (!text) return {text.failure().reason};
    if (!parse_faults(*text, input.rank, job.faults))
      return {"some of its lines are cut or damaged"};
    return {};
  }
  if (input.content == Content::kStatistics) {
    const auto statistics = read_statistics(path, status);
    if (!statistics) return {statistics.failure().reason};
    job.statistics.add(*statistics);
    return {};
  }
  const auto file = open_regular_file(path);
  if (!file) return {file.failure().reason};
  const auto source = [&](std::span<char> space) {
    auto size = read_some(*file, space);
    if (size) progress.advance(*size);
    return size;
  };
  return read_trace(source, job.tally);
}

void read_inputs(const std::string& folder, const std::vector<Input>& inputs, Job& job,
                 Complaints& complaints) {
  uint64_t bytes = 0;
  for (const Input& input : inputs) bytes += input.size;
  Progress progress("reading the traces", bytes);
  std::set<std::tuple<std::string, Content, uint32_t>> seen;
  for (const Input& input : inputs) {
    if (!seen.emplace(input.job, input.content, input.rank).second) {
      complaints.add(input.name, "passed over, since another file has the same job and rank");
      continue;
    }
    job.ranks = std::max(job.ranks, input.ranks);
    const std::string path = concat(folder, "/", input.name);
    for (const std::string& problem : read_input(path, input, job, progress)) {
      complaints.add(input.name, problem);
    }
  }
  std::stable_sort(job.tally.ranks.begin(), job.tally.ranks.end(),
                   [](const RankTrace& a, const RankTrace& b) { return a.rank < b.rank; });
}

void note_missing(const char* what, size_t found, const Job& job,
                  std::vector<std::string>& problems) {
  if (found == 0 || found >= job.ranks) return;
  problems.push_back(concat("only ", count_text(found), " of ", counted(job.ranks, "rank"),
                            " left readable ", what, " here; the figures are theirs alone"));
}

}  // namespace

std::optional<Failure> read_job(const std::string& folder, const std::string& wanted, Job& job,
                                std::vector<std::string>& problems) {
  auto names = list_folder(folder);
  if (!names) return names.failure();
  if (names->empty()) {
    return Failure{"the folder is empty; run the job with Pinion and PINION_TRACE or PINION_STATS"};
  }
  Complaints complaints;
  std::vector<Input> inputs;
  for (const std::string& name : *names) {
    if (auto input = identify(folder, name)) {
      inputs.push_back(std::move(*input));
    } else {
      complaints.add(name, input.failure().reason);
    }
  }
  complaints.move_to(problems);
  if (inputs.empty()) return Failure{"the folder holds no readable trace or statistics"};

  const std::vector<std::string> ids = jobs_among(inputs);
  job.id = wanted;
  if (wanted != "all") {
    const auto chosen = std::find_if(ids.begin(), ids.end(),
                                     [&](const std::string& id) { return id.starts_with(wanted); });
    if (chosen == ids.end()) {
      return Failure{
          concat("it has no job ", harmless(wanted), ", only ", Complaints::listed(ids))};
    }
    job.id = *chosen;
    std::remove_copy(ids.begin(), ids.end(), std::back_inserter(job.other_jobs), job.id);
    std::erase_if(inputs, [&](const Input& input) { return input.job != job.id; });
  }
  if (wanted.empty() && ids.size() > 1) {
    problems.push_back(concat("the folder mixes ", counted(ids.size(), "job"),
                              ". This is the latest, ", job.id, "; --job picks another (",
                              Complaints::listed(job.other_jobs), "), and --job all adds them up"));
  }
  read_inputs(folder, inputs, job, complaints);
  complaints.move_to(problems);
  note_missing("traces", job.tally.ranks.size(), job, problems);
  note_missing("statistics", job.statistics.ranks.size(), job, problems);
  return std::nullopt;
}

}  // namespace pinion::report
