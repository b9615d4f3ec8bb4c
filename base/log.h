// Pinion's only way to stderr: whole lines, prefixed "pinion: ". A hook may call only `log_lines`.
#pragma once

#include <string>
#include <string_view>

namespace pinion {

enum class LogLevel { kError, kInfo, kDebug };

void set_log_level(LogLevel level);

[[gnu::format(printf, 2, 3)]] void log(LogLevel level, const char* format, ...);

// Writes whole lines, which have their prefix already, in one system call. Allocates nothing.
void log_lines(std::string_view lines);

// Logs an error and ends the process with status 1; the launcher then ends the job.
[[noreturn, gnu::format(printf, 1, 2)]] void fatal(const char* format, ...);

// `text` cut to a readable length, with control characters escaped so that it stays on its line.
std::string printable(std::string_view text);

}  // namespace pinion
