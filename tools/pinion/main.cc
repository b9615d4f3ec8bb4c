// The `pinion` command: the table of its subcommands.

#include <algorithm>
#include <array>
#include <cstdio>
#include <string_view>

#include "base/log.h"
#include "base/result.h"
#include "base/version.h"
#include "tools/pinion/command.h"
#include "tools/pinion/doctor/doctor.h"
#include "tools/pinion/help.h"
#include "tools/pinion/report/report.h"
#include "tools/pinion/run/run.h"
#include "tools/pinion/text.h"
#include "tools/pinion/verify/verify.h"

namespace pinion {
namespace {

// For a subcommand that takes no arguments, and only prints.
int print(Arguments arguments, const std::string& text) {
  if (!arguments.empty()) return reject_argument(arguments[0]);
  return deliver(text, "") ? 0 : 1;
}

Subcommands subcommands();

constexpr std::array kSubcommands = {
    Subcommand{
        "run", "[OPTIONS] [--dry-run] -- COMMAND...",
        "Runs a job with the preload and all PINION_ variables in every rank. The command is "
        "Open MPI's, Hydra's or Intel's mpirun or mpiexec, Slurm's srun, or a single program; its "
        "arguments, signals and exit status stay its own. A warning names each program on which "
        "the preload cannot work. --dry-run prints the command for a shell, and runs nothing.",
        run::run,
        "pinion run -- mpirun -n 4 ./program\n"
        "pinion run --log info --stats results -- srun -N 2 ./program input.txt\n"
        "pinion run --trace traces -- mpiexec -n 1 ./master : -n 7 ./worker"},
    Subcommand{"verify",
               "[--json] [--html FILE] [--program PROGRAM] [--rounds N] [--timeout SECONDS] -- "
               "LAUNCHER...",
               "Says whether Pinion is right on this machine and faster than its MPI, and which "
               "settings to use. "
               "It starts a built-in job on the launcher's ranks, within and between nodes, checks "
               "the data, and times "
               "Pinion and the MPI alone in turns, 5 times or as --rounds says. The MPI is the "
               "launcher's, or that of "
               "PROGRAM, which is not run. A job that is silent for 120 seconds (--timeout) has "
               "hung. The exit status is 1 "
               "after wrong data, a crash or a hang, and 2 if nothing could be verified.",
               verify::run,
               "pinion verify -- mpirun -n 2\n"
               "pinion verify --html verify.html --program ./program -- srun -N 2 -n 4"},
    Subcommand{
        "doctor", "[--json] [--timeout SECONDS] [PROGRAM...]",
        "Tries what this machine offers, and says what Pinion would use and how to mend the rest. "
        "It covers the PINION_ variables, the memory hooks, both transports, each RDMA port, "
        "locked memory, "
        "cross-memory calls, CUDA, GPUDirect, and the ABI of the installed MPIs or of each "
        "PROGRAM's. A probe may take 30 seconds, or as many as --timeout says. The exit status is "
        "1 if a check has failed; a machine without an adapter or a GPU is healthy.",
        doctor::run,
        "pinion doctor ./program\n"
        "srun -N 1 pinion doctor --json"},
    Subcommand{
        "report", "DIR [--json | --folded | --html FILE] [--top N] [--job ID] [--debug-dir DIR]",
        "Says where a job's time and bytes went, what registration cost, what PINION_CHECK found, "
        "and what to change. DIR is the folder of PINION_TRACE or PINION_STATS. --json is "
        "for programs, --folded for flame-graph tools, and --html writes one page with "
        "charts. --top sets how many lines are listed. --job picks one of several jobs in "
        "the folder, or all. --debug-dir names a folder with debug files, or with programs "
        "that have moved.",
        report::run, "pinion report traces"},
    Subcommand{"options", "", "Lists the PINION_ variables.",
               [](Arguments rest) { return print(rest, list_of_options()); }},
    Subcommand{"manual", "", "Prints the manual page, for man -l.",
               [](Arguments rest) { return print(rest, manual_page(subcommands())); }},
    Subcommand{"completion", "", "Prints the script by which bash completes this command.",
               [](Arguments rest) { return print(rest, bash_completion(subcommands())); }},
};

Subcommands subcommands() { return kSubcommands; }

bool is_help(std::string_view word) { return word == "--help" || word == "-h"; }

bool asks_for_help(Arguments arguments) { return !arguments.empty() && is_help(arguments[0]); }

// What follows the options of run and verify belongs to the launcher.
bool asks_for_help(std::string_view subcommand, Arguments arguments) {
  return subcommand == "run" || subcommand == "verify" ? asks_for_help(arguments)
                                                       : std::ranges::any_of(arguments, is_help);
}

int dispatch(Arguments arguments) {
  if (asks_for_help(arguments)) return print({}, usage(kSubcommands));
  if (!arguments.empty()) {
    const std::string_view name = arguments[0];
    const Arguments rest = arguments.subspan(1);
    if (name == "--version") return print(rest, formatted("pinion %s\n", kVersion));
    for (const Subcommand& subcommand : kSubcommands) {
      if (name != subcommand.name) continue;
      return asks_for_help(name, rest) ? print({}, help_for(subcommand)) : subcommand.run(rest);
    }
    reject_argument(name);
  }
  fputs(usage(kSubcommands).c_str(), stderr);
  return kUsageStatus;
}

}  // namespace
}  // namespace pinion

int main(int count, char** words) { return pinion::dispatch({words + 1, words + count}); }
