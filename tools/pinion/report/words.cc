#include "tools/pinion/report/words.h"

#include <cinttypes>
#include <cstdlib>

namespace pinion::report {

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

std::string element(const char* tag, const std::string& text, const char* kind) {
  return concat("<", tag, kind != nullptr ? concat(" class=\"", kind, "\"") : "", ">",
                html_escaped(text), "</", tag, ">");
}

std::string with_units(std::string sentence) {
  constexpr std::string_view kUnit = " bytes";
  for (size_t end = 0; (end = sentence.find(kUnit, end + 1)) != sentence.npos;) {
    const size_t start = sentence.find_last_not_of("0123456789", end - 1) + 1;
    if (start == end) continue;
    sentence.replace(start, end + kUnit.size() - start,
                     size_text(std::strtoull(&sentence[start], nullptr, 10)));
    end = start;
  }
  return sentence;
}

std::string hex_text(uint64_t value) { return formatted("0x%" PRIx64, value); }

std::string count_text(uint64_t count) {
  std::string text = std::to_string(count);
  for (size_t at = text.size(); at > 3; at -= 3) text.insert(at - 3, 1, ',');
  return text;
}

std::string counted(uint64_t count, std::string_view noun) {
  return concat(count_text(count), " ", noun, count == 1 ? "" : "s");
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
