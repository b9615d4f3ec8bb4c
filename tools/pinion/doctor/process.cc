// The checks of what a rank starts with: its variables, and the preloaded library's witnesses.

#include <dlfcn.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdio>

#include "tools/pinion/doctor/checks.h"
#include "tools/pinion/flags.h"
#include "tools/pinion/paths.h"
#include "tools/pinion/preload.h"

namespace pinion::doctor {
namespace {

constexpr std::array kWitnessRemedies = {
    Remedy{"symbol hooks off", "Put libpinion.so first in LD_PRELOAD."},
    Remedy{"through HMM",
           "Set PINION_USERFAULTFD=on if no GPU kernel touches memory from malloc or the stack."},
    Remedy{"PINION_USERFAULTFD=off", "Unset PINION_USERFAULTFD, and more memory can be cached."},
    Remedy{"userfaultfd off",
           "Use Linux 5.11 or later, with /proc, and allow userfaultfd in the container's policy."},
};

// The library makes what is missing of a folder.
std::optional<Failure> try_folder(std::string path) {
  struct stat status {};
  while (stat(path.c_str(), &status) != 0 && errno == ENOENT && path != folder_of(path)) {
    path = folder_of(path);
  }
  std::string trial = path + "/.pinion-doctor-XXXXXX";
  if (mkdtemp(trial.data()) != nullptr && rmdir(trial.c_str()) == 0) return std::nullopt;
  return Failure::from_errno(("cannot write in " + path).c_str());
}

std::optional<Finding> fault_of(const std::string& setting) {
  const std::string name = setting.substr(0, setting.find('='));
  const ParsedOptions parsed = parse_setting(setting);
  if (!parsed.error.empty()) {
    return Finding{"variables", Status::kFailed, parsed.error,
                   "Correct it or unset it: MPI_Init would stop the job.", name};
  }
  if (!parsed.warnings.empty()) {
    return Finding{"variables", Status::kLimited, parsed.warnings[0],
                   "Correct it or unset it; pinion options lists the variables.", name};
  }
  for (const std::string& folder : {parsed.options.stats, parsed.options.trace}) {
    if (const auto failure = folder.empty() ? std::nullopt : try_folder(folder)) {
      return Finding{"variables", Status::kFailed, failure->reason,
                     "Name a folder that every rank can write.", name};
    }
  }
  return std::nullopt;
}

}  // namespace

Findings check_variables() {
  Findings findings;
  Words good;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (const auto fault = fault_of(*entry)) {
      findings.push_back(*fault);
    } else if (is_pinion_variable(*entry)) {
      good.emplace_back(*entry);
    }
  }
  if (findings.empty() || !good.empty()) {
    findings.push_back({"variables", Status::kOk, good.empty() ? "none set" : joined(good, " ")});
  }
  return findings;
}

Finding check_witnesses(const Settings& settings) {
  const Result<Preload> preload = Preload::find();
  const auto preloaded = [&] {
    (*preload).apply();
    return output_of({"/proc/self/exe", "doctor", kProveWitnessesFlag}, settings.seconds);
  };
  const Answer sentence = preload ? in_child(preloaded, settings.seconds + 1) : preload.failure();
  if (!sentence) {
    return {"witnesses", Status::kFailed, sentence.failure().reason,
            "Install Pinion again, and try without other libraries in LD_PRELOAD."};
  }
  const std::string remedy = remedy_for(*sentence, kWitnessRemedies);
  return {"witnesses", remedy.empty() ? Status::kOk : Status::kLimited, *sentence, remedy};
}

int prove_witnesses() {
  using Prove = void(char*, size_t);
  auto* prove = reinterpret_cast<Prove*>(dlsym(RTLD_DEFAULT, "pinion_prove_witnesses"));
  if (prove == nullptr) {
    fputs("libpinion.so does not load, or is older than this command\n", stderr);
    return 1;
  }
  std::array<char, 1024> sentence{};
  prove(sentence.data(), sentence.size());
  fputs(sentence.data(), stdout);
  return 0;
}

}  // namespace pinion::doctor
