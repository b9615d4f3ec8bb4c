#include "interpose/process.h"

#include <sys/socket.h>
#include <unistd.h>

#include <cstdio>

#include "base/log.h"
#include "check/checking.h"
#include "check/finding.h"
#include "check/suppressions.h"
#include "trace/recorder.h"

namespace pinion {
namespace {

// Handlers run in reverse order, and this one is set before the loader's own. So all of the
// program's destructors have run, and Fortran's have flushed its units.
[[gnu::constructor]] void prepare_strict_exit() {
  if (std::getenv("PINION_CHECK") == nullptr) return;
  on_exit(
      [](int status, void*) {
        if (status != 0 || !check::is_running() || !process().options.check_is_strict) return;
        if (!check::has_findings()) return;
        std::fflush(nullptr);
        _exit(1);
      },
      nullptr);
}

// After every other destructor of Pinion's.
[[gnu::destructor(101)]] void finish_trace() {
  if (trace::Recorder* recorder = trace::recorder()) recorder->finish();
}

}  // namespace

Process& create_process() {
  auto* created = new Process{parse_options(environ), {}};
  set_log_level(created->options.log);
  if (const Options& options = created->options; options.check && !options.suppressions.empty()) {
    const auto failure = check::load_suppressions(options.suppressions);
    if (failure && created->error.empty())
      created->error = "PINION_CHECK_SUPPRESS: " + failure->reason;
  }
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

}  // namespace pinion
