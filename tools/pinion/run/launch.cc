#include "tools/pinion/run/launch.h"

#include <algorithm>

#include "tools/pinion/run/forwarding.h"

namespace pinion::run {
namespace {

// Each command may run others in turn, as in `timeout 9 mpirun -n 2 env A=B program`.
Words rewritten(const Words& command, Environment environment, Launch& launch) {
  if (command.empty()) return command;
  const Kind kind = kind_of(command[0]);
  if (kind == Kind::kUnknownLauncher) launch.unknown_launchers.push_back(command[0]);
  if (kind == Kind::kProgram) {
    const auto path = find_program(command[0]);
    if (path && std::ranges::count(launch.programs, *path) == 0) launch.programs.push_back(*path);
    return command;
  }

  const Words rest(command.begin() + 1, command.end());
  const bool wraps = kind == Kind::kEnv || kind == Kind::kWrapper || kind == Kind::kAllocation;
  std::vector<Group> groups =
      wraps ? std::vector{Group::parse(kind, rest)} : parse_groups(kind, rest);
  switch (kind) {
    case Kind::kEnv: environment.pass_env(groups[0].options); break;
    case Kind::kOpenMpi: environment.pass_open_mpi(command[0], groups); break;
    case Kind::kHydra: environment.pass_hydra(groups); break;
    case Kind::kSlurm: environment.pass_slurm(groups); break;
    default: break;
  }

  Words words = {command[0]};
  for (Group& group : groups) {
    if (&group != groups.data()) words.emplace_back(":");
    group.program = rewritten(group.program, environment, launch);
    std::ranges::move(group.words(), std::back_inserter(words));
  }
  return words;
}

}  // namespace

Launch Launch::prepare(const Words& command, const Preload& preload) {
  Launch launch;
  launch.command = rewritten(command, Environment(preload), launch);
  return launch;
}

}  // namespace pinion::run
