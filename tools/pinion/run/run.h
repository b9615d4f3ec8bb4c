// `pinion run`: starts a job with Pinion in every rank.
#pragma once

#include "tools/pinion/command.h"

namespace pinion::run {

// The process becomes the launcher, so signals, streams and the exit status are the launcher's.
int run(Arguments arguments);

}  // namespace pinion::run
