#include "tools/pinion/verify/launcher.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "base/system.h"
#include "tools/pinion/paths.h"
#include "tools/pinion/run/command_line.h"
#include "tools/pinion/run/launch.h"
#include "tools/pinion/text.h"
#include "tools/pinion/verify/protocol.h"

namespace pinion::verify {
namespace {

using run::Kind;

Result<Prospect> usable(const std::string& name, const Prospect& prospect) {
  if (prospect.obstacle) return Failure{name + " " + prospect.obstacle->cause};
  if (!prospect.doubt.empty()) return Failure{name + " " + prospect.doubt};
  if (prospect.mpi.empty()) return Failure{name + " links no MPI"};
  return prospect;
}

bool is_interpreter(std::string_view word) {
  const std::string_view name = file_name(word);
  return name.starts_with("python") || name == "julia" || name == "Rscript";
}

// A launcher that serves any MPI, such as srun, is taken to go with the mpiexec on the path.
Result<Prospect> mpi_of_launcher(Words words, size_t seconds) {
  const std::string first = words[0];
  words.insert(words.end(), {"mpiexec", "mpirun"});
  std::string abi;
  std::string prefix;
  for (const std::string& word : words) {
    const Kind kind = run::kind_of(word);
    if (kind != Kind::kOpenMpi && kind != Kind::kHydra) continue;
    abi = kind == Kind::kOpenMpi ? "Open MPI" : "MPICH";
    prefix = folder_of(folder_of(real_path(find_executable(word).value_or("")).value_or("")));
    break;
  }
  for (const std::string& library : installed_mpis(prefix)) {
    const Prospect prospect = examine_mpi(library, seconds);
    if (!prospect.abi.empty() && (abi.empty() || prospect.abi == abi)) return prospect;
  }
  return Failure{"no MPI library that Pinion knows was found for " + first +
                 "; load the MPI's module, or name a program that is linked to it"};
}

class Listener {
 public:
  explicit Listener(const std::function<void(const std::string&)>& on_step) : on_step_(on_step) {}

  // True if a rank has said something.
  bool take(std::string_view piece) {
    const size_t before = transcript.lines.size();
    pending_ += piece;
    for (size_t end = 0; (end = pending_.find('\n')) != std::string::npos;
         pending_.erase(0, end + 1)) {
      take_line(std::string_view(pending_).substr(0, end));
    }
    return transcript.lines.size() > before;
  }

  Transcript transcript;

 private:
  void take_line(std::string_view line) {
    const size_t start = line.find(kMark);
    if (start == line.npos) return note(line);
    const size_t end = line.find(kMark, start + 1);
    if (end == line.npos) return;
    const Words fields = split(line.substr(start + kMark.size(), end - start - kMark.size()), "\t");
    if (fields.size() == 2 && fields[0] == kStep) on_step_(fields[1]);
    if (!fields.empty()) transcript.lines.push_back(fields);
  }

  // Pinion's first line says most. Otherwise the first with words does: what follows is advice.
  void note(std::string_view line) {
    const bool has_words =
        std::ranges::any_of(line, [](unsigned char c) { return std::isalpha(c); });
    const bool is_pinions =
        line.starts_with("pinion: ") && !transcript.last_words.starts_with("pinion: ");
    if (is_pinions || (has_words && transcript.last_words.empty()))
      transcript.last_words = harmless(line);
  }

  const std::function<void(const std::string&)>& on_step_;
  std::string pending_;
};

// A launcher ends its ranks on SIGTERM, which SIGKILL would not let it do.
void end_launcher(pid_t launcher) {
  constexpr int kTenthsOfGrace = 100;
  kill(launcher, SIGTERM);
  for (int tenths = 0; tenths < kTenthsOfGrace; ++tenths, poll(nullptr, 0, 100)) {
    if (waitpid(launcher, nullptr, WNOHANG) != 0) return;
  }
  kill(launcher, SIGKILL);
}

}  // namespace

std::vector<Words> Transcript::all(std::string_view kind, size_t count) const {
  std::vector<Words> found;
  for (const Words& line : lines) {
    if (line[0] == kind && line.size() == count + 1)
      found.emplace_back(line.begin() + 1, line.end());
  }
  return found;
}

Result<Launcher> Launcher::find(const Words& command, const std::string& program, size_t seconds) {
  if (!find_executable(command[0])) return Failure{"the launcher " + command[0] + " was not found"};
  Launcher launcher;
  launcher.seconds_ = seconds;
  launcher.groups_.emplace_back();
  std::string named = program;
  bool in_program = false;
  for (const std::string& word : command) {
    if (word == ":") {
      launcher.groups_.emplace_back();
      in_program = false;
      continue;
    }
    if (const auto path = in_program ? std::nullopt : run::find_program(word)) {
      if (&word != command.data() && is_interpreter(word)) {
        return Failure{word +
                       " would run your own program; give the launcher and its options alone"};
      }
      in_program = !examine_program(*path, seconds).mpi.empty();
      if (in_program && &word == command.data())
        return Failure{word + " is an MPI program; put a launcher before it, such as mpirun -n 2"};
      if (in_program) named = word;
    }
    if (!in_program) launcher.groups_.back().push_back(word);
  }
  const auto path = run::find_program(named);
  if (!named.empty() && !path) return Failure{"the program " + named + " was not found"};
  const auto mpi =
      path ? usable(named, examine_program(*path, seconds)) : mpi_of_launcher(command, seconds);
  if (!mpi) return mpi.failure();
  launcher.mpi_ = *mpi;
  return launcher;
}

void Launcher::become_job(const Job& job) const {
  const std::string self = real_path("/proc/self/exe").value_or("pinion");
  Words command;
  for (const Words& group : groups_) {
    if (!command.empty()) command.emplace_back(":");
    command.insert(command.end(), group.begin(), group.end());
    command.insert(command.end(), {self, "verify", kRankFlag, job.task, mpi_.mpi});
  }
  unsetenv("PINION_TRACE");
  setenv("PINION_STATS", job.statistics.c_str(), 1);
  if (job.shares_heap) setenv("PINION_HEAP", "shared", 1);
  if (job.preload) {
    job.preload->apply();
    command = run::Launch::prepare(command, *job.preload).command;
  } else {
    Words others = split(variable("LD_PRELOAD"), ": ");
    std::erase_if(others,
                  [](const std::string& path) { return file_name(path) == "libpinion.so"; });
    setenv("LD_PRELOAD", joined(others, ":").c_str(), 1);
  }
  become(command);
  perror(command[0].c_str());
  _exit(127);
}

Transcript Launcher::run(const Job& job,
                         const std::function<void(const std::string&)>& on_step) const {
  std::array ends = {-1, -1};
  signal(SIGCHLD, SIG_DFL);
  fflush(nullptr);
  const pid_t child = pipe2(ends.data(), O_CLOEXEC) == 0 ? fork() : -1;
  if (child < 0) return {{}, "could not be started", std::strerror(errno)};
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(ends[1], STDOUT_FILENO);
    dup2(ends[1], STDERR_FILENO);
    become_job(job);
  }
  close(ends[1]);
  const Descriptor output(ends[0]);

  Listener listener(on_step);
  Transcript& transcript = listener.transcript;
  Clock::time_point last_heard = Clock::now();
  int status = 0;
  for (bool has_ended = false;;) {
    std::array<char, 4096> piece{};
    pollfd readable{output.get(), POLLIN, 0};
    const ssize_t size = poll(&readable, 1, has_ended ? 0 : 200) > 0
                             ? read(output.get(), piece.data(), piece.size())
                             : -1;
    if (size > 0 && listener.take({piece.data(), static_cast<size_t>(size)}))
      last_heard = Clock::now();
    if (size <= 0 && has_ended) break;
    if (size == 0) poll(nullptr, 0, 5);
    has_ended = has_ended || waitpid(child, &status, WNOHANG) != 0;
    if (!has_ended && Clock::now() - last_heard > std::chrono::seconds(seconds_)) {
      end_launcher(child);
      transcript.accident = formatted("hung for %zu s", seconds_);
      return transcript;
    }
  }
  if (WIFSIGNALED(status)) {
    transcript.accident = formatted("crashed (%s)", strsignal(WTERMSIG(status)));
  } else if (status != 0) {
    transcript.accident = formatted("failed with status %d", WEXITSTATUS(status));
  } else if (transcript.all(kEnd, 0).empty()) {
    transcript.accident = "ended early";
  }
  return transcript;
}

}  // namespace pinion::verify
