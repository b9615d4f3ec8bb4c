#pragma once

namespace pinion {

constexpr const char* kVersion = "0.1.0";

}  // namespace pinion
