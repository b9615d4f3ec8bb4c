#include "tools/pinion/verify/verify.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "base/files.h"
#include "base/log.h"
#include "base/option_values.h"
#include "base/system.h"
#include "tools/pinion/flags.h"
#include "tools/pinion/paths.h"
#include "tools/pinion/report/words.h"
#include "tools/pinion/verify/launcher.h"
#include "tools/pinion/verify/protocol.h"
#include "tools/pinion/verify/results.h"

namespace pinion::verify {
namespace {

using Status = CheckResult::Status;

constexpr int kFailedStatus = 1;

struct Request {
  bool as_json = false;
  std::string page;
  std::string program;
  size_t rounds = 5;
  size_t seconds = 120;
  Words command;
};

std::optional<Failure> set_option(const std::string& name, const std::string& value,
                                  Request& request) {
  constexpr size_t kMostRounds = 99;
  if (value.empty() || value.starts_with("--")) return Failure{name + " needs a value"};
  if (name == "--html") request.page = value;
  if (name == "--program") request.program = value;
  if (name == "--timeout") {
    const auto seconds = parse_seconds(value);
    if (!seconds)
      return Failure{formatted("--timeout takes seconds from 1 to %zu, not \"%s\"", kMostSeconds,
                               value.c_str())};
    request.seconds = *seconds;
  }
  if (name == "--rounds") {
    const char* end = value.data() + value.size();
    if (std::from_chars(value.data(), end, request.rounds) != std::from_chars_result{end, {}} ||
        request.rounds > kMostRounds) {
      return Failure{formatted("--rounds takes a count from 0 to %zu, not \"%s\"", kMostRounds,
                               value.c_str())};
    }
  }
  return std::nullopt;
}

Result<Request> parse_request(Arguments arguments) {
  Request request;
  size_t at = 0;
  while (at < arguments.size() && arguments[at][0] == '-') {
    const std::string word = arguments[at++];
    const std::string name = word.substr(0, word.find('='));
    if (word == "--") break;
    if (word == "--json") {
      request.as_json = true;
    } else if (name == "--html" || name == "--program" || name == "--rounds" ||
               name == "--timeout") {
      const std::string value = name != word            ? word.substr(name.size() + 1)
                                : at < arguments.size() ? arguments[at++]
                                                        : "";
      if (auto failure = set_option(name, value, request)) return *failure;
    } else {
      return Failure{"unknown option " + word + "; see pinion verify --help"};
    }
  }
  request.command.assign(arguments.begin() + at, arguments.end());
  if (request.command.empty())
    return Failure{"name a launcher, as in: pinion verify -- mpirun -n 2"};
  return request;
}

std::string describe_accident(const Transcript& job) {
  return "the job " + job.accident +
         (job.last_words.empty() ? "" : ", after \"" + job.last_words + '"');
}

class Verification {
 public:
  Verification(const Launcher& launcher, const Preload& preload, size_t rounds)
      : launcher_(launcher),
        preload_(preload),
        jobs_in_all_(may_try_heap_ ? 3 + 3 * rounds : 2 + 2 * rounds) {
    results.library = launcher.library();
    results.rounds = rounds;
    for (char** entry = environ; *entry != nullptr; ++entry) {
      if (is_pinion_variable(*entry)) results.variables.push_back(harmless(*entry));
    }
  }

  // A failure means that nothing could be found out about Pinion.
  std::optional<Failure> run() {
    if (auto failure = greet()) return failure;
    if (auto failure = check()) return failure;
    if (may_try_heap_ && results.is_right() && results.bytes_by_shm > 0) check_heap();
    std::vector<Contestant> turns = {kPinion, kHost};
    if (may_try_heap_ && results.bytes_mapped > 0) turns.push_back(kPinionWithHeap);
    jobs_in_all_ = jobs_begun_ + turns.size() * results.rounds;
    for (size_t round = 0; round < results.rounds && results.is_right(); ++round) {
      for (const Contestant contestant : turns) {
        if (auto failure = time(contestant)) return failure;
      }
      std::ranges::reverse(turns);
    }
    std::erase_if(results.timings, [&](const Timing& row) {
      return !results.is_right() || row.host.empty() || row.own.empty();
    });
    return std::nullopt;
  }

  Results results;

 private:
  enum Contestant { kHost, kPinion, kPinionWithHeap };

  // Shows the progress on a terminal, and leaves no trace of it.
  Transcript launch(const Launcher::Job& job) {
    const bool is_shown = isatty(STDERR_FILENO) != 0;
    const size_t jobs = std::max(++jobs_begun_, jobs_in_all_);
    const auto show = [&](const std::string& step) {
      if (!is_shown) return;
      fprintf(stderr, "\r\033[Kpinion: job %zu of %zu, %s: %s", jobs_begun_, jobs,
              job.shares_heap ? "with the shared heap"
              : job.preload   ? "with Pinion"
                              : "the host MPI alone",
              step.c_str());
    };
    show("starting");
    Transcript transcript = launcher_.run(job, show);
    if (is_shown) fputs("\r\033[K", stderr);
    return transcript;
  }

  std::optional<Failure> greet() {
    const Transcript job = launch({kGreet, nullptr});
    if (const auto refusals = job.all(kRefusal, 1); !refusals.empty())
      return Failure{"a rank cannot load the MPI: " + refusals[0][0]};
    if (!job.accident.empty()) return Failure{"even without Pinion, " + describe_accident(job)};
    const std::vector<Words> hellos = job.all(kHello, 3);
    if (hellos.size() != 1) {
      return Failure{"the ranks do not form one job with " + results.library +
                     "; name a program that is linked to this launcher's MPI"};
    }
    results.ranks = std::stoul(hellos[0][0]);
    results.nodes = std::stoul(hellos[0][1]);
    results.version = hellos[0][2];
    if (results.ranks < 2)
      return Failure{"the job has one rank; ask the launcher for two or more, as with -n 2"};
    return std::nullopt;
  }

  static std::vector<CheckResult> judge(const Transcript& job) {
    std::vector<CheckResult> checks;
    for (const Words& step : job.all(kStep, 1)) checks.push_back({step[0], Status::kPassed});
    for (const auto& [kind, status] : {std::pair{kSkip, Status::kSkipped},
                                       {kWrong, Status::kFailed},
                                       {kSomeWrong, Status::kFailed}}) {
      for (const Words& line : job.all(kind, 2)) {
        const auto check = std::ranges::find(checks, line[0], &CheckResult::name);
        if (check == checks.end()) {
          checks.push_back({line[0], status, line[1]});
        } else if (check->status != status) {
          *check = {line[0], status, line[1]};
        }
      }
    }
    if (job.accident.empty()) return checks;
    if (checks.empty() || !job.all(kEnd, 0).empty())
      checks.push_back({checks.empty() ? "MPI_Init" : "MPI_Finalize", Status::kFailed});
    checks.back() = {checks.back().name, Status::kFailed, describe_accident(job)};
    return checks;
  }

  Transcript launch_checks(bool shares_heap) {
    const std::string temporary = variable("TMPDIR").starts_with('/') ? variable("TMPDIR") : "/tmp";
    const std::string folder = temporary + "/pinion-verify." + hexadecimal(random_number());
    Transcript job = launch({kCheck, &preload_, folder, shares_heap});
    std::error_code ignored;
    std::filesystem::remove_all(folder, ignored);
    for (const Words& line : job.all(kCarried, 3)) results.bytes_mapped += std::stoull(line[2]);
    return job;
  }

  std::optional<Failure> check() {
    const Transcript job = launch_checks(false);
    results.checks = judge(job);
    for (const Words& line : job.all(kSetup, 2)) results.setup[line[0]] = line[1];
    const std::vector<Words> carried = job.all(kCarried, 3);
    for (const Words& line : carried) {
      results.bytes_by_shm += std::stoull(line[0]);
      results.bytes_by_verbs += std::stoull(line[1]);
    }
    if (!results.is_right()) {
      blame_host();
    } else if (carried.empty()) {
      return Failure{"no rank shows that Pinion ran: " +
                     (job.last_words.empty()
                          ? "it is switched off, or the launcher drops LD_PRELOAD"
                          : job.last_words)};
    }
    return std::nullopt;
  }

  static CheckResult heap_failure(const CheckResult& failed) {
    return {kHeap, Status::kFailed, failed.name + ": " + failed.detail};
  }

  void check_heap() {
    const Transcript job = launch_checks(true);
    const std::vector<CheckResult> checks = judge(job);
    const auto failed = std::ranges::find(checks, Status::kFailed, &CheckResult::status);
    if (failed != checks.end()) return results.checks.push_back(heap_failure(*failed));
    CheckResult result{kHeap, results.bytes_mapped > 0 ? Status::kPassed : Status::kSkipped};
    for (const Words& line : job.all(kSetup, 2)) {
      if (line[0] == "heap" && line[1] != "on") result.detail = "it is " + line[1];
    }
    if (results.bytes_mapped == 0 && result.detail.empty())
      result.detail = "the ranks cannot map each other's";
    results.checks.push_back(result);
  }

  // The MPI or the machine may be at fault.
  void blame_host() {
    for (const CheckResult& alone : judge(launch({kCheck, nullptr}))) {
      const auto own = std::ranges::find(results.checks, alone.name, &CheckResult::name);
      if (own == results.checks.end() || own->status != Status::kFailed ||
          alone.status == Status::kSkipped)
        continue;
      own->detail += alone.status == Status::kFailed ? "; it fails without Pinion too"
                                                     : "; it passes without Pinion";
    }
  }

  std::optional<Failure> time(Contestant who) {
    const Transcript job =
        launch({kTime, who == kHost ? nullptr : &preload_, "", who == kPinionWithHeap});
    if (!job.accident.empty()) {
      if (who == kHost) return Failure{"even without Pinion, " + describe_accident(job)};
      const CheckResult failed = judge(job).back();
      results.checks.push_back(who == kPinion ? failed : heap_failure(failed));
    }
    for (const Words& line : job.all(kTiming, 4)) {
      const Timing wanted{line[0], line[1], std::stoul(line[2])};
      auto row = std::ranges::find_if(results.timings, [&](const Timing& each) {
        return each.group == wanted.group && each.pattern == wanted.pattern &&
               each.bytes == wanted.bytes;
      });
      if (row == results.timings.end()) row = results.timings.insert(row, wanted);
      (who == kHost     ? row->host
       : who == kPinion ? row->own
                        : row->with_heap)
          .push_back(std::stod(line[3]));
    }
    return std::nullopt;
  }

  const Launcher& launcher_;
  const Preload& preload_;
  const bool may_try_heap_ = variable("PINION_HEAP").empty();  // Or the user's choice stands.
  size_t jobs_in_all_;
  size_t jobs_begun_ = 0;
};

int refuse(const Failure& failure) {
  log(LogLevel::kError, "%s", harmless(failure.reason).c_str());
  return kUsageStatus;
}

}  // namespace

int run(Arguments arguments) {
  if (!arguments.empty() && std::string_view(arguments[0]) == kRankFlag)
    return be_rank({arguments.begin() + 1, arguments.end()});
  auto request = parse_request(arguments);
  if (!request) return refuse(request.failure());
  if (const std::string error = parse_options(environ).error; !error.empty())
    return refuse({error});
  if (!request->page.empty() && access(folder_of(request->page).c_str(), W_OK) != 0) {
    return refuse(Failure::from_errno(("cannot write " + request->page).c_str()));
  }
  const auto preload = Preload::find();
  if (!preload) return refuse(preload.failure());
  const auto launcher = Launcher::find(request->command, request->program, request->seconds);
  if (!launcher) return refuse(launcher.failure());

  Verification verification(*launcher, *preload, request->rounds);
  if (const auto failure = verification.run()) return refuse(*failure);
  const Results& results = verification.results;
  bool written = deliver(request->as_json ? as_json(results) : as_text(results), "");
  if (!request->page.empty()) written &= deliver(as_html(results), request->page);
  return !results.is_right() ? kFailedStatus : written ? 0 : kUsageStatus;
}

}  // namespace pinion::verify
