#include "tools/pinion/report/words.h"

#include <array>
#include <cinttypes>
#include <clocale>
#include <cwchar>
#include <cwctype>
#include <span>

#include "tools/pinion/text.h"

namespace pinion::report {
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

std::string html_escaped(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    switch (c) {
      case '&': escaped += "&amp;"; break;
      case '<': escaped += "&lt;"; break;
      case '>': escaped += "&gt;"; break;
      case '"': escaped += "&quot;"; break;
      default: escaped += c;
    }
  }
  return escaped;
}

std::string_view base_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

std::string hex_text(uint64_t value) { return formatted("0x%" PRIx64, value); }

std::string count_text(uint64_t count) {
  std::string text = std::to_string(count);
  for (size_t at = text.size(); at > 3; at -= 3) text.insert(at - 3, 1, ',');
  return text;
}

std::string counted(uint64_t count, std::string_view noun) {
  return concat(count_text(count), " ", noun, count == 1 ? "" : "s");
}

std::string size_text(uint64_t bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
  return scaled(bytes, 1024, kUnits);
}

std::string time_text(uint64_t nanoseconds) {
  constexpr std::array kUnits = {"ns", "us", "ms", "s"};
  return scaled(nanoseconds, 1000, kUnits);
}

std::string share_text(uint64_t part, uint64_t whole) {
  const double percent = whole == 0 ? 0 : 100.0 * part / whole;
  return percent > 0 && percent < 1 ? "<1%" : formatted("%.0f%%", percent);
}

std::string ranks_text(const std::set<uint32_t>& ranks) {
  constexpr size_t kLongest = 30;
  std::string text;
  for (auto at = ranks.begin(); at != ranks.end();) {
    if (text.size() > kLongest) return counted(ranks.size(), "rank");
    const uint32_t first = *at;
    uint32_t last = first;
    while (++at != ranks.end() && *at == last + 1) ++last;
    append(text, text.empty() ? "" : ", ", std::to_string(first));
    if (last != first) append(text, "-", std::to_string(last));
  }
  return concat(ranks.size() == 1 ? "rank " : "ranks ", text);
}

}  // namespace pinion::report
