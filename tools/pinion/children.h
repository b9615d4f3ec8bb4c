// Runs what may crash or hang in child processes, under a time limit.
//
// A child has no standard input, prints nothing to this process's streams, and does not outlive it.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/result.h"

namespace pinion {

using Answer = Result<std::string>;
using Words = std::vector<std::string>;

// Runs `body(index)` in `count` siblings at once. The first to fail, crash or be late ends all.
Result<Words> in_children(int count, const std::function<Answer(int)>& body, size_t seconds);

Answer in_child(const std::function<Answer()>& body, size_t seconds);

// What a command prints on its standard output, if it ends with status 0.
Answer output_of(const Words& command, size_t seconds);

// Becomes `command`, which is looked up as the shell does. Returns, with errno, only if it cannot.
void become(const Words& command);

}  // namespace pinion
