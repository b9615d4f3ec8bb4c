#include "base/tools_present.h"

#include <link.h>

#include <cstring>

namespace pinion {

// Valgrind preloads vgpreload_core-PLATFORM.so into each process that it runs, whatever the tool.
// Unlike a Valgrind client request, looking for that file needs neither Valgrind's headers nor code
// for each processor.
bool under_valgrind() {
  const auto is_core = [](dl_phdr_info* object, size_t, void*) -> int {
    return std::strstr(object->dlpi_name, "/vgpreload_core-") != nullptr ? 1 : 0;
  };
  static const bool found = dl_iterate_phdr(is_core, nullptr) != 0;
  return found;
}

}  // namespace pinion
