#include "tools/pinion/run/forwarding.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "base/option_values.h"
#include "tools/pinion/flags.h"
#include "tools/pinion/paths.h"

namespace pinion::run {
namespace {

bool has_value(const std::string& setting) { return setting.find('=') != std::string::npos; }
std::string name_in(const std::string& setting) { return setting.substr(0, setting.find('=')); }
std::string value_in(const std::string& setting) { return setting.substr(setting.find('=') + 1); }

void prepend(Group& group, Option option) {
  group.options.insert(group.options.begin(), std::move(option));
}

// The value of a parameter on Open MPI's command line, or null.
std::string* mca_parameter(std::vector<Group>& groups, const std::string& name) {
  for (Group& group : groups) {
    for (Option& option : group.options) {
      if (option.values.size() == 2 && option.values[0] == name) return &option.values[1];
    }
  }
  return nullptr;
}

// False only if the usual files exist, no variable names others, and none has such a parameter.
bool may_configure_list(const std::string& prefix) {
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string name = name_in(*entry);
    if (name.starts_with("OPAL_") ||
        (name.starts_with("OMPI_MCA_mca_") && name.find("file") != name.npos))
      return true;
  }
  Words files = matching_paths((prefix == "/usr" ? "/etc/openmpi" : prefix + "/etc") +
                               "/openmpi-mca-params*.conf");
  if (files.empty()) return true;
  files.push_back(variable("HOME") + "/.openmpi/mca-params.conf");
  return std::ranges::any_of(files, [](const std::string& path) {
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) {
      if (line.find("mca_base_") < line.find('#') && line.find("component_") == line.npos)
        return true;
    }
    return false;
  });
}

// Those parameters of Open MPI 4 that a site or a user may have set in a file.
std::map<std::string, std::string> configured_parameters(const std::string& launcher) {
  constexpr size_t kSeconds = 10;
  const std::string real = real_path(find_executable(launcher).value_or("")).value_or("");
  // Asking takes a quarter of a second.
  if (file_name(real) != "orterun" || !may_configure_list(folder_of(folder_of(real)))) return {};
  const Answer listing = output_of(
      {folder_of(real) + "/ompi_info", "--param", "mca", "base", "--level", "9", "--parsable"},
      kSeconds);
  std::map<std::string, std::string> parameters;
  for (const std::string& line : split(listing ? *listing : "", "\n")) {
    constexpr std::string_view kMark = ":value:";  // mca:mca:base:param:NAME:value:VALUE
    const size_t mark = line.find(kMark);
    if (mark == std::string::npos) continue;
    std::string value = line.substr(mark + kMark.size());
    if (value.find(':') != std::string::npos) value = value.substr(1, value.size() - 2);  // Quoted.
    const size_t start = line.rfind(':', mark - 1) + 1;
    parameters[line.substr(start, mark - start)] = value;
  }
  return parameters;
}

}  // namespace

Environment::Environment(const Preload& preload) : preload_(preload) {
  for (char** entry = environ; *entry != nullptr; ++entry) {
    values_.emplace(name_in(*entry), value_in(*entry));
  }
}

Environment::Values Environment::wanted() const {
  const Words loaders = preload_.variables();
  Values chosen = values_;
  std::erase_if(chosen, [&](const auto& entry) {
    return !is_pinion_variable(entry.first) && std::ranges::count(loaders, entry.first) == 0;
  });
  return chosen;
}

std::string Environment::value_of(const std::string& name) const {
  const auto found = values_.find(name);
  return found == values_.end() ? "" : found->second;
}

void Environment::merge(std::string& setting) const {
  if (!has_value(setting)) return;
  setting = name_in(setting) + "=" + preload_.merged(name_in(setting), value_in(setting));
}

std::string Environment::completed(const std::string& list, const std::string& separator) const {
  Words settings = split(list, separator);
  Values missing = wanted();
  for (std::string& setting : settings) {
    merge(setting);
    missing.erase(name_in(setting));
  }
  for (const auto& [name, value] : missing) settings.push_back(name);
  return joined(settings, separator);
}

void Environment::pass_env(std::vector<Option>& options) {
  const auto clears = [](const Option& option) {
    return option.word == "-" || option.word == "-i" || option.word == "--ignore-environment";
  };
  Values lost;
  if (std::ranges::any_of(options, clears)) values_ = lost = wanted();
  for (Option& option : options) {
    if (option.word.starts_with('-') || !has_value(option.word)) continue;
    merge(option.word);
    values_[name_in(option.word)] = value_in(option.word);
    lost.erase(name_in(option.word));
  }
  for (const auto& [name, value] : lost) options.push_back({joined({name, value}, "=")});
}

// Open MPI 4 refuses -x beside this parameter.
bool Environment::pass_open_mpi_list(const std::string& launcher,
                                     std::vector<Group>& groups) const {
  Values configured = configured_parameters(launcher);
  const auto parameter = [&](const std::string& name) {
    if (const std::string* given = mca_parameter(groups, name)) return *given;
    return values_.contains("OMPI_MCA_" + name) ? value_of("OMPI_MCA_" + name) : configured[name];
  };
  const std::string name = "mca_base_env_list";
  const std::string separator = parameter(name + "_delimiter");
  if (parameter(name).empty()) return false;
  const std::string list = completed(parameter(name), separator.empty() ? ";" : separator);
  if (std::string* given = mca_parameter(groups, name)) {
    *given = list;
  } else {
    prepend(groups[0], {"--mca", {name, list}});
  }
  return true;
}

// Other nodes get only what -x names, and in Open MPI 4 that holds for one program.
void Environment::pass_open_mpi(const std::string& launcher, std::vector<Group>& groups) const {
  const bool listed = pass_open_mpi_list(launcher, groups);
  for (Group& group : groups) {
    Values missing = listed ? Values() : wanted();
    for (Option& option : group.options) {
      if (option.word != "-x" || option.values.empty()) continue;
      merge(option.values[0]);
      missing.erase(name_in(option.values[0]));
    }
    for (const auto& [name, value] : missing) prepend(group, {"-x", {name}});
  }
}

// The last -genv of a name wins. Under Intel's -envnone and -envlist only -env counts.
void Environment::pass_hydra(std::vector<Group>& groups) const {
  Values global = wanted();
  for (Group& group : groups) {
    Words local;
    for (Option& option : group.options) {
      if ((option.name() != "env" && option.name() != "genv") || option.values.empty()) continue;
      std::string setting = joined(option.values, "=");
      merge(setting);
      option.values.back() = option.values.size() == 2 ? value_in(setting) : setting;
      if (option.name() == "env") {
        local.push_back(name_in(setting));
      } else if (global.contains(name_in(setting))) {
        global[name_in(setting)] = value_in(setting);
      }
    }
    const auto narrows = [](const Option& option) {
      return option.name() == "envnone" || option.name() == "envlist";
    };
    for (const auto& [name, value] : global) {
      const auto place = std::ranges::find_if(group.options, narrows);
      if (place == group.options.end() || std::ranges::count(local, name) > 0) continue;
      group.options.insert(place, {"-env", {name, value}});
    }
  }
  for (const auto& [name, value] : wanted()) prepend(groups[0], {"-genv", {name, value}});
}

// Tasks get srun's whole environment unless --export says otherwise. The list takes bare names,
// since a value may hold a comma.
void Environment::pass_slurm(std::vector<Group>& groups) const {
  const auto widened = [&](const std::string& list) {
    const std::string first = normalized(list.substr(0, list.find(',')));
    if (first == "all" && !has_value(list)) return list;
    return completed(first == "none" || first == "nil" ? "" : list, ",");
  };
  std::string inherited = value_of("SRUN_EXPORT_ENV");  // Or from sbatch's own --export:
  if (inherited.empty()) inherited = value_of("SLURM_EXPORT_ENV");
  if (!inherited.empty()) prepend(groups[0], {"--export=" + inherited});
  for (Group& group : groups) {
    for (Option& option : group.options) {
      if (option.word.starts_with("--export=")) {
        option.word = "--export=" + widened(value_in(option.word));
      } else if (option.word == "--export" && !option.values.empty()) {
        option.values[0] = widened(option.values[0]);
      }
    }
  }
}

}  // namespace pinion::run
