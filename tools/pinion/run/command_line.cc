#include "tools/pinion/run/command_line.h"

#include <algorithm>

#include "tools/pinion/paths.h"

namespace pinion::run {
namespace {

bool is_among(std::string_view name, std::string_view names) {
  return std::ranges::count(split(names, " "), name) > 0;
}

Kind ask_launcher(const std::string& command) {
  constexpr size_t kSeconds = 10;
  const Answer version = output_of({command, "--version"}, kSeconds);
  const auto says = [&](const char* mark) {
    return version && (*version).find(mark) != std::string::npos;
  };
  if (says("Open MPI") || says("OpenRTE") || says("Spectrum MPI")) return Kind::kOpenMpi;
  return says("HYDRA") || says("Intel(R) MPI") ? Kind::kHydra : Kind::kUnknownLauncher;
}

// How many words after `option` are its values. It need not be right if they are numbers.
size_t value_count(Kind kind, const Option& option, std::string_view next) {
  const std::string_view name = option.name();
  switch (kind) {
    case Kind::kOpenMpi:
      if (is_among(name, "mca gmca omca pmixmca prtemca")) return 2;
      return is_among(name,
                      "x H host hostfile machinefile default-hostfile rankfile rf app tune "
                      "launch-agent exec-agent debugger map-by rank-by bind-to display output "
                      "output-filename preload-files personality");
    case Kind::kHydra:
      if (is_among(name, "env genv")) return next.find('=') == std::string_view::npos ? 2 : 1;
      return is_among(
          name,
          "envlist genvlist launcher launcher-exec bootstrap bootstrap-exec rmk demux f "
          "hostfile machinefile machine host hosts localhost iface configfile gtool "
          "map-by bind-to");
    case Kind::kSlurm:
    case Kind::kAllocation:
      return is_among(name,
                      "export J job-name p partition A account q qos w nodelist F nodefile x "
                      "exclude C constraint M clusters comment reservation wckey mpi i input o "
                      "output e error prolog epilog task-prolog task-epilog");
    case Kind::kEnv: return is_among(name, "u unset");
    default: return 0;
  }
}

}  // namespace

Kind kind_of(const std::string& command) {
  const std::string_view name = file_name(command);
  if (name == "env") return Kind::kEnv;
  if (name == "salloc") return Kind::kAllocation;
  if (name == "srun") return Kind::kSlurm;
  if (is_among(name,
               "timeout time nice nohup setsid stdbuf taskset numactl prlimit setpriv chrt ionice "
               "hwloc-bind")) {
    return Kind::kWrapper;
  }
  const auto path = find_executable(command);
  if (!path || !is_among(name.substr(0, name.find_first_of(".-_")),
                         "mpirun mpiexec orterun prterun oshrun")) {
    return Kind::kProgram;
  }
  const std::string real = real_path(*path).value_or("");
  if (file_name(real) == "orterun" || name == "prterun") return Kind::kOpenMpi;
  if (file_name(real) == "mpiexec.hydra") return Kind::kHydra;
  const bool beside_hydra = find_executable(folder_of(real) + "/mpiexec.hydra").has_value();
  const bool beside_open_mpi = find_executable(folder_of(real) + "/ompi_info").has_value();
  if (beside_hydra == beside_open_mpi) return ask_launcher(command);
  return beside_hydra ? Kind::kHydra : Kind::kOpenMpi;
}

std::string_view Option::name() const {
  const size_t dashes = std::min(word.find_first_not_of('-'), word.size());
  return dashes == 0 ? std::string_view() : std::string_view(word).substr(dashes);
}

Group Group::parse(Kind kind, const Words& words) {
  Group group;
  auto next = words.begin();
  while (next != words.end() && (next->starts_with('-') || !find_program(*next))) {
    Option option{*next++};
    const size_t left = words.end() - next;
    const size_t count = left == 0 ? 0 : std::min(left, value_count(kind, option, *next));
    option.values.assign(next, next + count);
    next += count;
    group.options.push_back(std::move(option));
  }
  group.program.assign(next, words.end());
  return group;
}

Words Group::words() const {
  Words all;
  for (const Option& option : options) {
    all.push_back(option.word);
    all.insert(all.end(), option.values.begin(), option.values.end());
  }
  all.insert(all.end(), program.begin(), program.end());
  return all;
}

std::vector<Group> parse_groups(Kind kind, const Words& words) {
  std::vector<Group> groups;
  for (auto start = words.begin();;) {
    const auto end = std::find(start, words.end(), ":");
    groups.push_back(Group::parse(kind, {start, end}));
    if (end == words.end()) return groups;
    start = end + 1;
  }
}

std::optional<std::string> find_program(const std::string& word) {
  const auto on_path = find_executable(word);
  return on_path || word.starts_with('/') ? on_path : find_executable("./" + word);
}

}  // namespace pinion::run
