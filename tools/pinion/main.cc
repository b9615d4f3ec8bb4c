// The `pinion` command: the table of its subcommands.

#include <array>
#include <cstdio>
#include <string_view>

#include "base/options.h"
#include "base/version.h"
#include "tools/pinion/command.h"
#include "tools/pinion/report/report.h"
#include "tools/pinion/text.h"

namespace pinion {
namespace {

int list_options(Arguments arguments) {
  if (!arguments.empty()) return reject_argument(arguments[0]);
  for (const OptionSpec& option : option_table()) {
    printf("%s\n    values: %s\n    default: %s\n%s\n", option.name, option.values,
           option.default_value, wrapped(option.help, 4).c_str());
  }
  return 0;
}

constexpr std::array kSubcommands = {
    Subcommand{"report",
               "DIR [--json | --folded | --html FILE] [--top N] [--job ID] [--debug-dir DIR]",
               "Says which way a job's bytes took, what registration cost, which lines caused it, "
               "and what to change. DIR is the folder of PINION_TRACE or PINION_STATS. --json is "
               "for programs, --folded for flame-graph tools, and --html writes one page with "
               "charts. --top sets how many lines are listed. --job picks one of several jobs in "
               "the folder, or all. --debug-dir names a folder with debug files, or with programs "
               "that have moved.",
               report::run},
    Subcommand{"options", "", "Lists the PINION_ variables.", list_options},
};

void print_usage(FILE* stream) {
  const char* lead = "usage:";
  for (const Subcommand& subcommand : kSubcommands) {
    fprintf(stream, "%6s pinion %s %s\n", lead, subcommand.name, subcommand.synopsis);
    lead = "";
  }
  fputs("       pinion --version\n", stream);
}

bool asks_for_help(Arguments arguments) {
  const std::string_view first = arguments.empty() ? "" : arguments[0];
  return first == "--help" || first == "-h";
}

int dispatch(Arguments arguments) {
  if (arguments.empty() || asks_for_help(arguments)) {
    print_usage(arguments.empty() ? stderr : stdout);
    return arguments.empty() ? kUsageStatus : 0;
  }
  const std::string_view name = arguments[0];
  const Arguments rest = arguments.subspan(1);
  if (name == "--version") {
    if (!rest.empty()) return reject_argument(rest[0]);
    printf("pinion %s\n", kVersion);
    return 0;
  }
  for (const Subcommand& subcommand : kSubcommands) {
    if (name != subcommand.name) continue;
    if (!asks_for_help(rest)) return subcommand.run(rest);
    printf("usage: pinion %s %s\n\n%s", subcommand.name, subcommand.synopsis,
           wrapped(subcommand.help, 0).c_str());
    return 0;
  }
  reject_argument(name);
  print_usage(stderr);
  return kUsageStatus;
}

}  // namespace
}  // namespace pinion

int main(int count, char** words) { return pinion::dispatch({words + 1, words + count}); }
