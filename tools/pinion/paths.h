// Paths, and lists of them.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "tools/pinion/children.h"

namespace pinion {

// The non-empty pieces of `list` between any of `separators`.
Words split(std::string_view list, std::string_view separators);
std::string joined(const Words& words, std::string_view separator);

// The value of a variable, or nothing.
std::string variable(const char* name);

std::string_view file_name(std::string_view path);
std::string folder_of(const std::string& path);

// With every link followed. Empty if there is no such file.
std::optional<std::string> real_path(const std::string& path);

// The files that a shell's pattern names, sorted.
Words matching_paths(const std::string& pattern);

// The executable file that a command's first word names.
std::optional<std::string> find_executable(const std::string& word);

}  // namespace pinion
