#include "tools/pinion/text.h"

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>

namespace pinion {

std::string formatted(const char* format, ...) {
  char* text = nullptr;
  va_list arguments;
  va_start(arguments, format);
  const int length = vasprintf(&text, format, arguments);
  va_end(arguments);
  if (length < 0) return {};
  std::string result(text, length);
  free(text);
  return result;
}

std::string wrapped(std::string_view text, size_t indent) {
  constexpr size_t kColumns = 80;
  const size_t width = kColumns - std::min(indent, kColumns - 1);
  std::string lines;
  while (!text.empty()) {
    size_t length = text.size() <= width ? text.size() : text.rfind(' ', width);
    if (length == std::string_view::npos) length = std::min(text.find(' '), text.size());
    lines.append(indent, ' ').append(text.substr(0, length)) += '\n';
    text.remove_prefix(std::min(length + 1, text.size()));
  }
  return lines;
}

}  // namespace pinion
