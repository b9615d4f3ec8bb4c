#include "interpose/statistics_files.h"

#include <unistd.h>

#include <array>
#include <climits>
#include <memory>

#include "base/files.h"
#include "base/json.h"
#include "base/log.h"
#include "base/stop_signal.h"
#include "check/finding.h"
#include "interpose/process.h"
#include "trace/recorder.h"

namespace pinion {
namespace {

// The program may change its directory before it ends.
std::string absolute(const std::string& path) {
  std::array<char, PATH_MAX> directory{};
  if (path.starts_with('/') || getcwd(directory.data(), directory.size()) == nullptr) return path;
  return std::string(directory.data()) + "/" + path;
}

// With its script, if it is an interpreter. Other arguments may be private.
std::string program_name() {
  const std::string line = read_short_file("/proc/self/cmdline");
  std::string name = line.c_str();
  for (size_t at = name.size() + 1; at < line.size(); at = line.find('\0', at) + 1) {
    const std::string_view word = line.c_str() + at;
    if (word.ends_with(".py") || word.ends_with(".jl") || word.ends_with(".R")) {
      return name.append(" ").append(word);
    }
    if (at + word.size() == line.size()) break;
  }
  return name;
}

class Writer {
 public:
  Writer(const Identity& identity, Notes notes, std::vector<std::string> folders)
      : identity_(identity), notes_(std::move(notes)), folders_(std::move(folders)) {
    constexpr int kMostRanksAtOnce = 256;
    if (identity_.ranks <= kMostRanksAtOnce) write_interim();
    if (!folders_.empty()) thread_.emplace("pinion-stats", [this] { rewrite(); });
  }
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;
  ~Writer() { stop_.raise(); }

  // A forked child has no thread, and must not write its parent's file.
  bool is_in_own_process() const { return pid_ == getpid(); }

  // For a session's files, when MPI_Init gives the rank another identity.
  void withdraw() {
    stop_.raise();
    thread_.reset();
    for (const std::string& folder : folders_) withdraw_statistics(folder, identity_);
  }

  void finish() {
    stop_.raise();
    thread_.reset();
    notes_.emplace_back("cuda", process().driver.describe());
    for (const std::string& folder : folders_) {
      if (auto failure = write(folder, true)) {
        log(LogLevel::kError, "rank %d, %s: %s", identity_.rank, printable(folder).c_str(),
            failure->reason.c_str());
      }
    }
  }

 private:
  std::optional<Failure> write(const std::string& folder, bool is_final) const {
    std::string more = ",\n  \"program\": " + json_quoted(program_) +
                       ",\n  \"ended\": " + (is_final ? "true" : "false");
    if (more_statistics) more += more_statistics();
    return write_statistics(folder, identity_, notes_, more);
  }

  void write_interim() const {
    for (const std::string& folder : folders_) write(folder, false);
  }

  // The files are at most a twentieth of the run behind. A large job writes at most some hundred a
  // second, for the sake of its file system.
  void rewrite() {
    using namespace std::chrono_literals;
    const Clock::time_point start = Clock::now();
    const Clock::duration least = std::max<Clock::duration>(200ms, identity_.ranks * 5ms);
    const auto pause = [&] {
      return std::max(least, std::min<Clock::duration>((Clock::now() - start) / 20, 60s));
    };
    for (Clock::duration next = least / 4; !stop_.wait_for(next); next = pause()) write_interim();
  }

  const pid_t pid_ = getpid();
  const std::string program_ = program_name();
  const Identity identity_;
  Notes notes_;
  const std::vector<std::string> folders_;
  StopSignal stop_;
  std::optional<Thread> thread_;
};

std::atomic<Writer*> scheduled{nullptr};
std::atomic<bool> ever_scheduled{false};

}  // namespace

void schedule_statistics(const Identity& identity, Notes notes) {
  const Options& options = process().options;
  // A spawned job has ranks of its own from 0, so it needs a folder of its own.
  const std::string subfolder = identity.spawned ? "/spawned." + std::to_string(identity.job) : "";
  if (trace::Recorder* recorder = trace::recorder()) {
    recorder->open(absolute(options.trace) + subfolder, identity);
  }
  std::vector<std::string> folders;
  for (const std::string& folder : {options.stats, options.trace}) {
    if (!folder.empty()) folders.push_back(absolute(folder) + subfolder);
  }
  folders.erase(std::unique(folders.begin(), folders.end()), folders.end());
  check::identify_findings(identity, folders.empty() ? "" : folders.back());
  if (const std::unique_ptr<Writer> earlier{scheduled.exchange(nullptr)}) earlier->withdraw();
  scheduled = new Writer(identity, std::move(notes), std::move(folders));
  ever_scheduled = true;
}

bool statistics_were_scheduled() { return ever_scheduled; }

[[gnu::destructor]] void flush_statistics() {
  Writer* writer = scheduled.exchange(nullptr);
  if (writer == nullptr || !writer->is_in_own_process()) return;
  writer->finish();
  delete writer;
}

}  // namespace pinion
