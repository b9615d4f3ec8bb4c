// What the subcommands of `pinion` have in common. The usage text, the manual page and the shell's
// completion are all made from their descriptions.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace pinion {

using Arguments = std::span<char* const>;

// The exit status for a command line that makes no sense.
constexpr int kUsageStatus = 2;

struct Subcommand {
  const char* name;
  // What follows the name. Completion offers each --flag in it, and [OPTIONS] stands for the flags
  // of the PINION_ variables.
  const char* synopsis;
  const char* help;  // One paragraph, whose first sentence can stand alone.
  // Takes the words after the name, and returns the exit status. It never sees a leading --help.
  int (*run)(Arguments arguments);
  const char* examples = "";  // One a line.
};

// Says that `argument` is not understood, and returns kUsageStatus.
int reject_argument(std::string_view argument);

// Writes a file, or standard output if `path` is empty. If it cannot, it says why.
bool deliver(const std::string& text, const std::string& path, const char* what = "the output");

}  // namespace pinion
