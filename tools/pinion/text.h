// Text for people at a terminal.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace pinion {

// What printf would print.
[[gnu::format(printf, 1, 2)]] std::string formatted(const char* format, ...);

// Valid UTF-8 that stays on its line and steers no terminal: other bytes become \xNN. Every string
// from a file passes through this once, before any writer sees it.
std::string harmless(std::string_view bytes);

std::string size_text(uint64_t bytes);        // 1.5 MiB
std::string time_text(uint64_t nanoseconds);  // 12.3 ms

// `text` as whole lines of up to 80 columns, each behind `indent` spaces. No word is split.
std::string wrapped(std::string_view text, size_t indent);
// The same, so that it hangs beside `lead`.
std::string hanging(const std::string& lead, const std::string& text);

}  // namespace pinion
