#include "base/option_values.h"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

namespace pinion {
namespace {

// The power of two that a unit such as "m", "mb" or "mib" stands for.
std::optional<int> unit_shift(std::string_view unit) {
  if (unit.empty() || unit == "b") return 0;
  const size_t step = std::string_view("kmgt").find(unit.front());
  unit.remove_prefix(1);
  if (step == std::string_view::npos) return std::nullopt;
  if (!unit.empty() && unit != "b" && unit != "i" && unit != "ib") return std::nullopt;
  return 10 * (step + 1);
}

}  // namespace

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

std::string normalized(std::string_view text) {
  std::string result(trimmed(text));
  for (char& c : result) {  // Not tolower: the program's locale must not matter.
    if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
  }
  return result;
}

std::optional<bool> parse_switch(std::string_view text) {
  const std::string word = normalized(text);
  if (word == "on" || word == "1" || word == "true" || word == "yes") return true;
  if (word == "off" || word == "0" || word == "false" || word == "no") return false;
  return std::nullopt;
}

std::string_view parse_folder(std::string_view text) {
  return parse_switch(text).value_or(true) ? trimmed(text) : std::string_view();
}

std::optional<size_t> parse_size(std::string_view text) {
  constexpr size_t kMostDigits = 24;  // Keeps the arithmetic below inside 128 bits.
  const std::string word = normalized(text);
  const std::string_view number =
      std::string_view(word).substr(0, word.find_first_not_of("0123456789."));
  const auto shift = unit_shift(trimmed(std::string_view(word).substr(number.size())));
  const auto points = static_cast<size_t>(std::count(number.begin(), number.end(), '.'));
  if (!shift || number.size() == points || number.size() > kMostDigits) return std::nullopt;
  if (points > (*shift > 0 ? 1 : 0)) return std::nullopt;

  __uint128_t digits = 0;
  __uint128_t scale = 1;
  bool in_fraction = false;
  for (const char c : number) {
    if (c == '.') {
      in_fraction = true;
      continue;
    }
    digits = digits * 10 + (c - '0');
    if (in_fraction) scale *= 10;
  }
  const __uint128_t value = (digits << *shift) / scale;
  if (value > SIZE_MAX) return std::nullopt;
  return static_cast<size_t>(value);
}

std::optional<size_t> parse_seconds(std::string_view text) {
  std::string word = normalized(text);
  if (word.ends_with('s')) word.pop_back();
  if (word.find_first_not_of("0123456789 ") != std::string::npos) return std::nullopt;
  const auto seconds = parse_size(word);
  return seconds && *seconds >= 1 && *seconds <= kMostSeconds ? seconds : std::nullopt;
}

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : from) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t replace = diagonal + (c == to[i - 1] ? 0 : 1);
      diagonal = row[i];
      row[i] = std::min({replace, row[i] + 1, row[i - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace pinion
