// Turns the user's command into one whose every rank gets the preload and the PINION_ variables.
#pragma once

#include "tools/pinion/preload.h"

namespace pinion::run {

struct Launch {
  // This process's environment must have the preload and the variables already.
  static Launch prepare(const Words& command, const Preload& preload);

  Words command;
  Words programs;  // The paths of those that the ranks will run, as far as they can be found.
  Words unknown_launchers;
};

}  // namespace pinion::run
