// Text for people at a terminal.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace pinion {

// What printf would print.
[[gnu::format(printf, 1, 2)]] std::string formatted(const char* format, ...);

// `text` as whole lines of up to 80 columns, each behind `indent` spaces. No word is split.
std::string wrapped(std::string_view text, size_t indent);

}  // namespace pinion
