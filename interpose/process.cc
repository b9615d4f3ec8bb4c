#include "interpose/process.h"

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <climits>

#include "base/log.h"
#include "check/checking.h"
#include "check/finding.h"
#include "trace/recorder.h"

namespace pinion {
namespace {

struct Report {
  pid_t pid;  // A forked child must not write its parent's file.
  Identity identity;
  Notes notes;
  std::vector<std::string> folders;
};

std::atomic<Report*> scheduled{nullptr};
std::atomic<bool> ever_scheduled{false};

// The program may change its directory before it ends.
std::string absolute(const std::string& path) {
  std::array<char, PATH_MAX> directory{};
  if (path.starts_with('/') || getcwd(directory.data(), directory.size()) == nullptr) return path;
  return std::string(directory.data()) + "/" + path;
}

// After every other destructor of Pinion's.
[[gnu::destructor(101)]] void finish_trace() {
  if (trace::Recorder* recorder = trace::recorder()) recorder->finish();
}

}  // namespace

Process& create_process() {
  auto* created = new Process{parse_options(environ), {}};
  set_log_level(created->options.log);
  return *created;
}

bool start_observing() {
  const Options& options = process().options;
  if (options.enable && !options.trace.empty()) trace::Recorder::start();
  trace::Recorder* recorder = trace::recorder();
  if (recorder == nullptr) trace::hooks_journal = nullptr;
  for (const OptionSpec& option : option_table()) {
    const char* value = std::getenv(option.name);
    if (recorder && value) recorder->note(option.name, value);
  }
  if (options.enable && options.check) check::start();
  return recorder != nullptr || check::is_running();
}

uint64_t job_from_launcher() {
  std::string facts;
  for (const char* name : {"PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports", "PMI_KVSNAME",
                           "SLURM_STEP_ID"}) {
    if (const char* value = std::getenv(name)) facts += value;
  }
  // Hydra exports no job id, but its proxy process is the same for all ranks of a node.
  ucred launcher{};
  socklen_t size = sizeof launcher;
  if (const char* link = std::getenv("PMI_FD");
      link && facts.empty() &&
      getsockopt(std::atoi(link), SOL_SOCKET, SO_PEERCRED, &launcher, &size) == 0) {
    facts = std::to_string(launcher.pid) + read_short_file("/proc/sys/kernel/random/boot_id");
  }
  if (facts.empty()) return random_number();
  if (const char* allocation = std::getenv("SLURM_JOB_ID")) facts += allocation;
  return std::hash<std::string>()(facts);
}

void schedule_statistics(const Identity& identity, Notes notes) {
  check::set_rank(identity.rank);
  // A spawned job has ranks of its own from 0, so it needs a folder of its own.
  const std::string subfolder = identity.spawned ? "/spawned." + std::to_string(identity.job) : "";
  if (trace::Recorder* recorder = trace::recorder()) {
    recorder->open(absolute(process().options.trace) + subfolder, identity);
  }
  auto* report = new Report{getpid(), identity, std::move(notes), {}};
  for (const std::string& folder : {process().options.stats, process().options.trace}) {
    if (!folder.empty()) report->folders.push_back(absolute(folder) + subfolder);
  }
  report->folders.erase(std::unique(report->folders.begin(), report->folders.end()),
                        report->folders.end());
  delete scheduled.exchange(report);
  ever_scheduled = true;
}

bool statistics_were_scheduled() { return ever_scheduled; }

[[gnu::destructor]] void flush_statistics() {
  const std::unique_ptr<Report> report(scheduled.exchange(nullptr));
  if (!report || report->pid != getpid()) return;
  report->notes.emplace_back("cuda", process().driver.describe());
  for (const std::string& folder : report->folders) {
    if (auto failure = write_statistics(folder, report->identity, report->notes)) {
      log(LogLevel::kError, "rank %d, %s: %s", report->identity.rank, printable(folder).c_str(),
          failure->reason.c_str());
    }
  }
}

}  // namespace pinion
