// The pieces of a report's sentences.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>

#include "tools/pinion/text.h"

namespace pinion::report {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";  // Some editors add it.

template <class... Parts>
void append(std::string& text, const Parts&... parts) {
  (text.append(parts), ...);
}

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::string text;
  append(text, parts...);
  return text;
}

// For the text of an element, or an attribute in double quotes.
std::string html_escaped(std::string_view text);

// All text enters a page through this, or through the flame graph.
std::string element(const char* tag, const std::string& text, const char* kind = nullptr);

// A sentence of the library's, with 1.0 MiB for "1048576 bytes".
std::string with_units(std::string sentence);

std::string hex_text(uint64_t value);                        // 0x1f
std::string count_text(uint64_t count);                      // 18,912
std::string counted(uint64_t count, std::string_view noun);  // 1 rank, 2 ranks
std::string share_text(uint64_t part, uint64_t whole);       // 42%
std::string ranks_text(const std::set<uint32_t>& ranks);     // ranks 0-3, 8

}  // namespace pinion::report
