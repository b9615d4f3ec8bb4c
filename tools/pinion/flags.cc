#include "tools/pinion/flags.h"

#include <algorithm>
#include <array>

#include "base/option_values.h"

namespace pinion {
namespace {

constexpr std::string_view kPrefix = "PINION_";

}  // namespace

std::string flag_of(const OptionSpec& option) {
  std::string name = normalized(option.name).substr(kPrefix.size());
  std::ranges::replace(name, '_', '-');
  return "--" + name;
}

bool is_switch(const OptionSpec& option) {
  return std::string_view(option.values).starts_with("on, off");
}

bool is_folder(const OptionSpec& option) {
  return std::string_view(option.values).starts_with("a folder");
}

bool is_pinion_variable(std::string_view text) { return text.starts_with(kPrefix); }

ParsedOptions parse_setting(const std::string& setting) {
  const std::array<const char*, 2> environment = {setting.c_str(), nullptr};
  return parse_options(environment.data());
}

}  // namespace pinion
