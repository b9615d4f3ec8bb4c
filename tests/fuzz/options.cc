// Reads arbitrary bytes as an environment, with a line for each variable, and as the value of each
// option. Whatever they hold, a message stays one line and an accepted value is within its range.

#include <cstdlib>

// NOLINTBEGIN(bugprone-suspicious-include)
#include "base/log.cc"
#include "base/option_values.cc"
#include "base/options.cc"
// NOLINTEND(bugprone-suspicious-include)

namespace {

bool is_one_line(const std::string& text) {
  return text.size() < 1000 && std::ranges::none_of(text, [](unsigned char c) { return c < ' '; });
}

void parse_and_check(const std::vector<std::string>& variables) {
  std::vector<const char*> environment(variables.size() + 1);
  std::ranges::transform(variables, environment.begin(), &std::string::c_str);
  const auto [options, error, warnings] = pinion::parse_options(environment.data());
  const pinion::VerbsOptions& verbs = options.verbs;
  if (!is_one_line(error) || !std::ranges::all_of(warnings, is_one_line) ||
      options.dereg > pinion::Dereg::kEager || options.alloc_mem > pinion::AllocMem::kHost ||
      options.log > pinion::LogLevel::kDebug || options.init_timeout_seconds == 0 ||
      verbs.connect_timeout_seconds == 0 ||
      std::ranges::any_of(
          verbs.ports, [](const auto& name) { return name.port < 0 || name.port > UINT8_MAX; }) ||
      verbs.gid_index > UINT8_MAX || verbs.partition == 0 || verbs.partition > UINT16_MAX ||
      verbs.service_level > 15 || verbs.traffic_class > UINT8_MAX) {
    abort();
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string text(reinterpret_cast<const char*>(data), size);
  std::vector<std::string> lines(1);
  for (const char c : text) c == '\n' ? void(lines.emplace_back()) : lines.back().push_back(c);
  parse_and_check(lines);

  std::vector<std::string> each_option;
  for (const auto& option : pinion::option_table())
    each_option.push_back(option.name + ("=" + text));
  parse_and_check(each_option);
  return 0;
}
