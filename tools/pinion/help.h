// The command's description of itself, made from the tables of subcommands and of options.
#pragma once

#include <span>
#include <string>

#include "tools/pinion/command.h"

namespace pinion {

using Subcommands = std::span<const Subcommand>;

std::string usage(Subcommands subcommands);
std::string help_for(const Subcommand& subcommand);
std::string list_of_options();

// In roff.
std::string manual_page(Subcommands subcommands);
std::string bash_completion(Subcommands subcommands);

}  // namespace pinion
