// `pinion doctor`: tries what this machine offers, and says how to mend the rest.
#pragma once

#include "tools/pinion/command.h"

namespace pinion::doctor {

// The status is 1 if a check has failed.
int run(Arguments arguments);

}  // namespace pinion::doctor
