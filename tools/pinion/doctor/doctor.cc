#include "tools/pinion/doctor/doctor.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "base/log.h"
#include "base/option_values.h"
#include "tools/pinion/children.h"
#include "tools/pinion/doctor/checks.h"
#include "tools/pinion/doctor/output.h"

namespace pinion::doctor {
namespace {

// A driver can take many seconds to start a GPU that was idle.
constexpr size_t kDefaultSeconds = 30;

class Examination {
 public:
  Examination(const Settings& settings, bool as_json) : settings_(settings), as_json_(as_json) {}

  int run(const Words& programs) {
    add(check_variables());
    add({check_witnesses(settings_)});
    check_lanes();
    check_gpus();
    if (programs.empty()) add(check_installed_mpis(settings_));
    for (const std::string& program : programs) add({check_program(program, settings_)});

    const bool healthy = std::ranges::count(findings_, Status::kFailed, &Finding::status) == 0;
    fputs((as_json_ ? json_of(findings_, paths(), healthy) : verdict(paths(), healthy)).c_str(),
          stdout);
    return healthy ? 0 : 1;
  }

 private:
  void add(const Findings& findings) {
    for (const Finding& finding : findings) {
      Finding shown = finding;
      if (!findings_.empty() && !shown.remedy.empty() && shown.remedy == findings_.back().remedy) {
        shown.remedy = "The same.";
      }
      if (!as_json_) fputs(text_of(shown).c_str(), stdout);
      findings_.push_back(finding);
    }
  }

  Status status_of(std::string_view check) const {
    const auto found = std::ranges::find(findings_, check, &Finding::check);
    return found == findings_.end() ? Status::kAbsent : found->status;
  }
  bool is_ok(std::string_view check) const { return status_of(check) == Status::kOk; }
  bool has_gpu() const { return is_ok("cuda") || status_of("cuda") == Status::kLimited; }

  // No job suffers from a lane that PINION_LANES leaves out.
  void add_lane(Finding finding, bool chosen) {
    if (!chosen && finding.status == Status::kFailed) finding.status = Status::kLimited;
    add({finding});
  }

  void check_lanes() {
    add_lane(check_shm(settings_), settings_.options.lanes.shm);
    if (is_ok("shm")) add({check_cross_memory(settings_)});
    add_lane(check_verbs(settings_), settings_.options.lanes.verbs);
    add(check_ports(settings_));
    add({check_locked_memory(status_of("verbs") != Status::kAbsent)});
  }

  void check_gpus() {
    add({check_cuda(settings_)});
    if (has_gpu() && is_ok("shm")) add({check_cuda_ipc(settings_)});
    add({has_gpu() && is_ok("verbs")
             ? check_gpudirect(settings_)
             : Finding{"gpudirect", Status::kAbsent, "it needs both a GPU and verbs"}});
  }

  // Whether Pinion would stand aside from every MPI that was examined.
  bool stands_aside() const {
    bool has_unusable = false;
    for (const Finding& finding : findings_) {
      if (finding.check == "mpi" && finding.status == Status::kOk) return false;
      has_unusable |= finding.check == "mpi" && finding.status != Status::kAbsent;
    }
    return has_unusable;
  }

  Paths paths() const {
    if (stands_aside()) return {"host", "host", "none", "none"};
    const Options& options = settings_.options;
    const bool shm = options.enable && options.lanes.shm && is_ok("shm");
    const bool verbs = options.enable && options.lanes.verbs && is_ok("verbs");
    Paths paths{"host", verbs ? "verbs" : "host", "none", "none"};
    paths.within_node = shm ? "shm" : paths.between_nodes;
    if (!options.enable || !has_gpu()) return paths;
    paths.device_between_nodes = verbs && is_ok("gpudirect") ? "gpudirect" : "staged";
    paths.device_within_node = paths.device_between_nodes;
    if (shm) paths.device_within_node = is_ok("cuda-ipc") ? "ipc" : "staged";
    return paths;
  }

  const Settings settings_;
  const bool as_json_;
  Findings findings_;
};

bool parse_timeout(std::string_view text, size_t& seconds) {
  if (const auto parsed = parse_seconds(text)) {
    seconds = *parsed;
    return true;
  }
  log(LogLevel::kError, "--timeout takes seconds from 1 to %zu, not \"%s\"", kMostSeconds,
      printable(text).c_str());
  return false;
}

}  // namespace

int run(Arguments arguments) {
  Settings settings{parse_options(environ).options, kDefaultSeconds};
  bool as_json = false;
  Words programs;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string_view word = arguments[i];
    if (word == kProveWitnessesFlag) return prove_witnesses();
    if (word == "--json") {
      as_json = true;
    } else if (word == "--timeout") {
      if (!parse_timeout(++i < arguments.size() ? arguments[i] : "", settings.seconds)) {
        return kUsageStatus;
      }
    } else if (word.starts_with("--timeout=")) {
      if (!parse_timeout(word.substr(word.find('=') + 1), settings.seconds)) return kUsageStatus;
    } else if (word.starts_with('-')) {
      return reject_argument(word);
    } else {
      programs.emplace_back(word);
    }
  }
  return Examination(settings, as_json).run(programs);
}

}  // namespace pinion::doctor
