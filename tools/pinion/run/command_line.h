// Takes a launcher's command line apart, as far as is needed to add to it and to find its programs.
//
// No launcher's options are all known. So a program is the first word that names an executable and
// is not the value of an option whose values may be any name. Put together, the words are as
// before.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tools/pinion/children.h"

namespace pinion::run {

enum class Kind {
  kProgram,
  kEnv,
  kWrapper,     // Such as timeout: it runs another command, and passes its environment on.
  kAllocation,  // The same, with Slurm's options.
  kOpenMpi,
  kHydra,  // Intel's too.
  kSlurm,
  kUnknownLauncher,
};

// Where neither its name nor its folder tells which MPI a launcher is of, it is asked for its
// version.
Kind kind_of(const std::string& command);

// Or any other word before the program.
struct Option {
  // Without its dashes. Empty if it has none.
  std::string_view name() const;

  std::string word;
  Words values{};
};

// Options, then a program with its arguments.
struct Group {
  // `words` follow the name of a command of that kind.
  static Group parse(Kind kind, const Words& words);
  Words words() const;

  std::vector<Option> options;
  Words program;
};

// The groups between the words ":".
std::vector<Group> parse_groups(Kind kind, const Words& words);

// Launchers look in the current folder too.
std::optional<std::string> find_program(const std::string& word);

}  // namespace pinion::run
