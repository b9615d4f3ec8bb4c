#include "interpose/mpi/process.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <climits>

#include "base/log.h"

namespace pinion::mpi {
namespace {

struct Report {
  pid_t pid;  // A forked child must not write its parent's file.
  int rank;
  int ranks;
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

}  // namespace

Process& create_process() {
  auto* created = new Process{parse_options(environ), {}, {}};
  set_log_level(created->options.log);
  return *created;
}

void schedule_statistics(int rank, int ranks, Notes notes, const std::string& subfolder) {
  auto* report = new Report{getpid(), rank, ranks, std::move(notes), {}};
  for (const std::string& folder : {process().options.stats, process().options.trace}) {
    if (!folder.empty()) report->folders.push_back(absolute(folder) + subfolder);
  }
  delete scheduled.exchange(report);
  ever_scheduled = true;
}

bool statistics_were_scheduled() { return ever_scheduled; }

[[gnu::destructor]] void flush_statistics() {
  const std::unique_ptr<Report> report(scheduled.exchange(nullptr));
  if (!report || report->pid != getpid()) return;
  report->notes.emplace_back("cuda", process().driver.describe());
  for (const std::string& folder : report->folders) {
    if (auto failure = write_statistics(folder, report->rank, report->ranks, report->notes)) {
      log(LogLevel::kError, "rank %d, %s: %s", report->rank, printable(folder).c_str(),
          failure->reason.c_str());
    }
  }
}

}  // namespace pinion::mpi
