#include "tools/pinion/run/run.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "base/log.h"
#include "base/option_values.h"
#include "tools/pinion/flags.h"
#include "tools/pinion/paths.h"
#include "tools/pinion/program.h"
#include "tools/pinion/run/launch.h"

namespace pinion::run {
namespace {

// As env and the shells have them.
constexpr int kOwnFailureStatus = 125;
constexpr int kCannotRunStatus = 126;
constexpr int kNotFoundStatus = 127;

// A warning is not worth a longer wait.
constexpr size_t kSecondsToExamine = 5;

struct Request {
  bool dry = false;
  Words command;
};

// Sets the variable that `flag` stands for. It may take its value from the start of `rest`.
std::optional<Failure> apply_flag(const std::string& flag, Arguments& rest) {
  const size_t equals = flag.find('=');
  const std::string name = flag.substr(0, equals);
  const auto distance = [&](const OptionSpec& option) {
    return edit_distance(name, flag_of(option));
  };
  const OptionSpec option = std::ranges::min(option_table(), {}, distance);
  if (flag_of(option) != name) {
    constexpr size_t kSlip = 2;
    const std::string hint =
        distance(option) <= kSlip
            ? "did you mean " + flag_of(option) + "?"
            : "see pinion run --help. The launcher's own options go after its name";
    return Failure{"unknown option " + printable(name) + "; " + hint};
  }
  const bool has_next = !rest.empty() && !std::string_view(rest[0]).starts_with("--");
  const auto is_valid = [&](const std::string& text) {
    return parse_setting(std::string(option.name) + "=" + text).error.empty();
  };
  std::string value = "on";
  if (equals != std::string::npos) {
    value = flag.substr(equals + 1);
  } else if (has_next &&
             (!is_switch(option) || (rest.size() > 1 && *rest[0] != 0 && is_valid(rest[0])))) {
    value = rest[0];
    rest = rest.subspan(1);
  } else if (!is_switch(option)) {
    return Failure{name + " needs a value: " + option.values};
  }
  if (!is_valid(value)) {
    return Failure{name + " \"" + printable(value) +
                   "\" is not valid; valid values: " + option.values};
  }
  setenv(option.name, value.c_str(), 1);
  return std::nullopt;
}

Result<Request> parse_request(Arguments arguments) {
  Request request;
  while (!arguments.empty() && arguments[0][0] == '-') {
    const std::string flag = arguments[0];
    arguments = arguments.subspan(1);
    if (flag == "--") break;
    if (flag == "--dry-run") {
      request.dry = true;
    } else if (auto failure = apply_flag(flag, arguments)) {
      return *failure;
    }
  }
  if (arguments.empty()) return Failure{"there is no command to run; see pinion run --help"};
  request.command.assign(arguments.begin(), arguments.end());
  return request;
}

// Ranks may start in other folders.
void make_folders_absolute() {
  const auto here = real_path(".");
  for (const OptionSpec& option : option_table()) {
    const std::string folder(parse_folder(variable(option.name)));
    const bool is_path = is_folder(option) || std::string_view(option.values) == "a file";
    if (!here || !is_path || folder.empty() || folder.starts_with('/')) continue;
    setenv(option.name, (*here + "/" + folder).c_str(), 1);
  }
}

void warn(const Launch& launch) {
  for (const std::string& launcher : launch.unknown_launchers) {
    log(LogLevel::kError,
        "warning: %s is of no MPI that is known, and must pass its environment to every rank",
        printable(launcher).c_str());
  }
  for (const std::string& program : launch.programs) {
    if (const auto obstacle = obstacle_to(program, kSecondsToExamine)) {
      log(LogLevel::kError, "warning: %s %s. %s", printable(program).c_str(),
          obstacle->cause.c_str(), obstacle->remedy.c_str());
    }
  }
}

std::string shell_word(const std::string& word) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("%+,-./:=@_").find(c) != std::string::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? "'\\''" : std::string(1, c);
  return quoted + "'";
}

void print_for_shell(const Launch& launch, const Preload& preload) {
  Words words = {"env"};
  for (const std::string& name : preload.variables()) {
    words.push_back(name + "=" + variable(name.c_str()));
  }
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (is_pinion_variable(*entry)) words.emplace_back(*entry);
  }
  words.insert(words.end(), launch.command.begin(), launch.command.end());
  std::ranges::transform(words, words.begin(), shell_word);
  puts(joined(words, " ").c_str());
}

int refuse(const std::string& reason, int status) {
  log(LogLevel::kError, "%s", reason.c_str());
  return status;
}

}  // namespace

int run(Arguments arguments) {
  const Result<Request> request = parse_request(arguments);
  if (!request) return refuse(request.failure().reason, kUsageStatus);
  const ParsedOptions parsed = parse_options(environ);
  if (parsed.options.enable && !parsed.error.empty()) return refuse(parsed.error, kUsageStatus);
  const Result<Preload> preload = Preload::find();
  if (!preload) return refuse(preload.failure().reason, kOwnFailureStatus);

  make_folders_absolute();
  (*preload).apply();
  const Launch launch = Launch::prepare((*request).command, *preload);
  if (parsed.options.enable) warn(launch);
  if ((*request).dry) {
    print_for_shell(launch, *preload);
    return 0;
  }
  become(launch.command);
  const int error = errno;
  return refuse("cannot run " + printable(launch.command[0]) + ": " + std::strerror(error),
                error == ENOENT ? kNotFoundStatus : kCannotRunStatus);
}

}  // namespace pinion::run
