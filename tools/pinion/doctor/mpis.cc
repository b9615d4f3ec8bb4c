// The checks of the MPI's ABI.

#include <algorithm>
#include <array>

#include "tools/pinion/doctor/checks.h"
#include "tools/pinion/paths.h"
#include "tools/pinion/program.h"

namespace pinion::doctor {
namespace {

Finding judge(const std::string& subject, const Prospect& prospect, Status when_bad) {
  if (prospect.obstacle) {
    return {"mpi", when_bad, prospect.obstacle->cause, prospect.obstacle->remedy, subject};
  }
  if (!prospect.doubt.empty()) {
    return {"mpi", when_bad, prospect.doubt,
            "Load the MPI's module, or put its libraries in LD_LIBRARY_PATH.", subject};
  }
  if (prospect.mpi.empty()) {
    return {"mpi", Status::kAbsent, "links no MPI, though it may load one or start a program",
            "Name the program or the shared library that calls MPI.", subject};
  }
  const std::string by = prospect.mpi == subject ? "" : ", by " + prospect.mpi;
  return {"mpi", Status::kOk, "has the " + prospect.abi + " ABI" + by, "", subject};
}

}  // namespace

// An MPI that merely lies about may never be used, so it cannot make the machine unhealthy.
Findings check_installed_mpis(const Settings& settings) {
  Findings findings;
  for (const std::string& library : installed_mpis()) {
    findings.push_back(judge(library, examine_mpi(library, settings.seconds), Status::kLimited));
  }
  if (!findings.empty()) return findings;
  return {{"mpi", Status::kAbsent, "no MPI library was found",
           "Load an MPI's module, or name a program: pinion doctor PROGRAM."}};
}

Finding check_program(const std::string& word, const Settings& settings) {
  auto path = find_executable(word);
  if (!path && !real_path(word + "/.")) path = real_path(word);
  if (!path) {
    return {"mpi", Status::kFailed, "is not a file", "Name a program by its path.", word};
  }
  return judge(word, examine_program(*path, settings.seconds), Status::kFailed);
}

}  // namespace pinion::doctor
