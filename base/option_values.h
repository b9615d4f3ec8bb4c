// The spellings that option values may take. Letter case and surrounding spaces never matter.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace pinion {

std::string_view trimmed(std::string_view text);

// Trimmed and in lower case.
std::string normalized(std::string_view text);

// on, 1, true, yes, and their opposites.
std::optional<bool> parse_switch(std::string_view text);

// The folder that `text` names. Empty if it is empty, or a spelling of off.
std::string_view parse_folder(std::string_view text);

// A number with an optional binary multiplier: 65536, 64k, 64MB, 64 MiB, 1.5G.
std::optional<size_t> parse_size(std::string_view text);

// A whole number from 1 to kMostSeconds, with or without "s".
constexpr size_t kMostSeconds = 86400;
std::optional<size_t> parse_seconds(std::string_view text);

// The fewest insertions, deletions and replacements that turn `from` into `to`.
size_t edit_distance(std::string_view from, std::string_view to);

}  // namespace pinion
