#include "tools/pinion/command.h"

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "base/log.h"
#include "tools/pinion/text.h"

namespace pinion {

int reject_argument(std::string_view argument) {
  log(LogLevel::kError, "unknown argument \"%s\"; see pinion --help", printable(argument).c_str());
  return kUsageStatus;
}

bool deliver(const std::string& text, const std::string& path, const char* what) {
  FILE* file = path.empty() ? stdout : fopen(path.c_str(), "we");
  bool written = file != nullptr && fwrite(text.data(), 1, text.size(), file) == text.size();
  if (file != nullptr && (path.empty() ? fflush(file) : fclose(file)) != 0) written = false;
  if (written) return true;
  const char* cause = std::strerror(errno);
  log(LogLevel::kError, "cannot write %s: %s", path.empty() ? what : harmless(path).c_str(), cause);
  return false;
}

}  // namespace pinion
