// How much memory this process may pin.
#pragma once

#include <cstddef>
#include <optional>

namespace pinion {

// `ulimit -l` in bytes. Nothing if there is no limit, or if CAP_IPC_LOCK lifts it.
std::optional<size_t> locked_memory_limit();

}  // namespace pinion
