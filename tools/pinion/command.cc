#include "tools/pinion/command.h"

#include "base/log.h"

namespace pinion {

int reject_argument(std::string_view argument) {
  log(LogLevel::kError, "unknown argument \"%s\"; see pinion --help", printable(argument).c_str());
  return kUsageStatus;
}

}  // namespace pinion
