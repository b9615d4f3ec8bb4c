#include "check/suppressions.h"

#include <fcntl.h>
#include <fnmatch.h>

#include <algorithm>

#include "base/log.h"
#include "base/option_values.h"
#include "base/system.h"

namespace pinion::check {
namespace {

constinit const std::vector<Suppression>* loaded_suppressions = nullptr;

Result<Suppression> parse_suppression(std::string_view line) {
  const size_t colon = line.find(':');
  const std::string_view pattern = colon == line.npos ? "" : trimmed(line.substr(colon + 1));
  if (pattern.empty()) return Failure{"is not of the form KIND: NAME"};
  std::string kind = normalized(line.substr(0, colon));
  std::ranges::replace_if(
      kind, [](char c) { return c == '_' || c == '-'; }, ' ');
  const auto* found = std::ranges::find(kFaultNames, kind);
  if (found == kFaultNames.end() && kind != "*") {
    std::string kinds;
    for (const char* name : kFaultNames) kinds.append(name).append(", ");
    return Failure{"names no kind of finding; those are " + kinds + "or * for all"};
  }
  Suppression made{std::nullopt, std::string("*").append(pattern).append("*")};
  if (found != kFaultNames.end()) made.fault = static_cast<Fault>(found - kFaultNames.begin());
  return made;
}

}  // namespace

Result<std::vector<Suppression>> parse_suppressions(std::string_view text) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.find('\0') != text.npos) return Failure{"is not UTF-8 text"};
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  std::vector<Suppression> all;
  for (int number = 1; !text.empty(); ++number) {
    const std::string_view whole = text.substr(0, text.find_first_of("\r\n"));
    text.remove_prefix(whole.size());
    text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<size_t>(text.size(), 1));
    const std::string_view line = trimmed(whole.substr(0, whole.find('#')));
    if (line.empty()) continue;
    auto parsed = parse_suppression(line);
    if (!parsed) {
      return Failure{"line " + std::to_string(number) + ", \"" + printable(line) + "\", " +
                     parsed.failure().reason};
    }
    all.push_back(std::move(*parsed));
  }
  return all;
}

std::optional<Failure> load_suppressions(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string text;
  std::array<char, 4096> chunk{};
  ssize_t got = -1;
  while (file && (got = read(file.get(), chunk.data(), chunk.size())) > 0)
    text.append(chunk.data(), got);
  if (got < 0) return Failure::from_errno(printable(path).c_str());
  auto parsed = parse_suppressions(text);
  if (!parsed) return Failure{printable(path) + " " + parsed.failure().reason};
  loaded_suppressions = new std::vector(std::move(*parsed));
  return std::nullopt;
}

bool is_suppressed(Fault fault, const char* name) {
  return loaded_suppressions &&
         std::ranges::any_of(*loaded_suppressions, [&](const Suppression& each) {
           return each.fault.value_or(fault) == fault &&
                  fnmatch(each.pattern.c_str(), name, 0) == 0;
         });
}

}  // namespace pinion::check
