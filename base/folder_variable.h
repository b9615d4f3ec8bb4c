// For code that runs before the options are read, or in processes that never read them.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "base/option_values.h"

namespace pinion {

// Whether a variable such as PINION_TRACE is set, and not to a word for off. Allocates nothing.
inline bool names_a_folder(const char* variable) {
  const char* value = std::getenv(variable);
  const std::string_view word = trimmed(value ? value : "");
  const auto is = [&](std::string_view off) {
    return std::ranges::equal(word, off, {},
                              [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; });
  };
  return !word.empty() && !is("off") && !is("0") && !is("no") && !is("false");
}

}  // namespace pinion
