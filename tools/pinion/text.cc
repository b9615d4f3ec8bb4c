#include "tools/pinion/text.h"

#include <algorithm>
#include <array>
#include <clocale>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cwchar>
#include <cwctype>
#include <span>

namespace pinion {
namespace {

// These reorder the text that follows them.
bool changes_direction(wchar_t c) {
  return (c >= 0x202a && c <= 0x202e) || (c >= 0x2066 && c <= 0x2069);
}

std::string scaled(uint64_t amount, double step, std::span<const char* const> units) {
  double value = amount;
  size_t unit = 0;
  for (; value >= step && unit + 1 < units.size(); ++unit) value /= step;
  return formatted("%.*f %s", unit == 0 || value >= 100 ? 0 : 1, value, units[unit]);
}

}  // namespace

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

std::string harmless(std::string_view bytes) {
  static locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  locale_t before = uselocale(utf8);
  std::string text;
  while (!bytes.empty()) {
    wchar_t c = 0;
    std::mbstate_t state{};
    size_t length = std::mbrtowc(&c, bytes.data(), bytes.size(), &state);
    if (length <= bytes.size() && std::iswprint(c) != 0 && !changes_direction(c)) {
      text += bytes.substr(0, length);
    } else {
      text += formatted("\\x%02x", static_cast<unsigned char>(bytes[0]));
      length = 1;
    }
    bytes.remove_prefix(length);
  }
  uselocale(before);
  return text;
}

std::string size_text(uint64_t bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
  return scaled(bytes, 1024, kUnits);
}

std::string time_text(uint64_t nanoseconds) {
  constexpr std::array kUnits = {"ns", "us", "ms", "s"};
  return scaled(nanoseconds, 1000, kUnits);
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

std::string hanging(const std::string& lead, const std::string& text) {
  if (text.empty()) return lead + "\n";
  return wrapped(text, lead.size()).replace(0, lead.size(), lead);
}

}  // namespace pinion
