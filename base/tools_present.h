// Debugging tools that the process runs under, and that some system calls would mislead.
#pragma once

namespace pinion {

// Whether any of Valgrind's tools runs this process. The first call reads the loader's list, so it
// must not come from a hook.
bool under_valgrind();

}  // namespace pinion
