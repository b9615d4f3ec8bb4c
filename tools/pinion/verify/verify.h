// `pinion verify`: is Pinion right on this machine, and is it faster than the host MPI?
#pragma once

#include "tools/pinion/command.h"

namespace pinion::verify {

int run(Arguments arguments);

}  // namespace pinion::verify
