// The PINION_ variables as the command sees them: each has a flag of the same name.
#pragma once

#include <string>
#include <string_view>

#include "base/options.h"

namespace pinion {

// --cache-max-bytes for PINION_CACHE_MAX_BYTES.
std::string flag_of(const OptionSpec& option);

// Its flag needs no value.
bool is_switch(const OptionSpec& option);
bool is_folder(const OptionSpec& option);

// Of a name, or of NAME=VALUE.
bool is_pinion_variable(std::string_view text);

// What the library makes of one NAME=VALUE.
ParsedOptions parse_setting(const std::string& setting);

}  // namespace pinion
