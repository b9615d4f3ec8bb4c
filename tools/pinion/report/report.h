// `pinion report`: reads the statistics and traces in a folder, and says what registration cost,
// which lines caused it, and what to change.
#pragma once

#include <span>

namespace pinion::report {

// Takes the words after "report". Returns 0 if anything could be reported.
int run(std::span<char* const> arguments);

}  // namespace pinion::report
