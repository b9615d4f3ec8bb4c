#include "base/log.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstdarg>
#include <cstdio>

namespace pinion {
namespace {

std::atomic<LogLevel> most_verbose{LogLevel::kError};

// One write, so that the lines of several ranks do not interleave.
void write_line(const char* format, va_list arguments) {
  const int saved_errno = errno;
  constexpr std::string_view kPrefix = "pinion: ";
  std::array<char, 1024> line{};
  size_t length = kPrefix.copy(line.data(), kPrefix.size());
  const int wanted = vsnprintf(&line[length], line.size() - length, format, arguments);
  length = std::min(length + std::max(wanted, 0), line.size() - 1);
  line[length++] = '\n';
  log_lines({line.data(), length});
  errno = saved_errno;
}

}  // namespace

void log_lines(std::string_view lines) {
  while (write(STDERR_FILENO, lines.data(), lines.size()) < 0 && errno == EINTR) {
  }
}

void set_log_level(LogLevel level) { most_verbose = level; }

void log(LogLevel level, const char* format, ...) {
  if (level > most_verbose.load(std::memory_order_relaxed)) return;
  va_list arguments;
  va_start(arguments, format);
  write_line(format, arguments);
  va_end(arguments);
}

void fatal(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  write_line(format, arguments);
  va_end(arguments);
  _exit(1);
}

std::string printable(std::string_view text) {
  constexpr size_t kLongest = 200;
  std::string result;
  for (const unsigned char c : text.substr(0, kLongest)) {
    if (c >= ' ' && c != 0x7f) {
      result += static_cast<char>(c);
    } else {
      std::array<char, 5> escape{};
      snprintf(escape.data(), escape.size(), "\\x%02x", c);
      result += escape.data();
    }
  }
  return text.size() > kLongest ? result + "..." : result;
}

}  // namespace pinion
