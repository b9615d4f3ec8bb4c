// Writes stats.RANK.json; docs/formats.md gives the format.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/result.h"

namespace pinion {

// What Pinion uses and why, as (topic, sentence).
using Notes = std::vector<std::pair<std::string, std::string>>;

std::string statistics_json(int rank, int ranks, const Notes& notes);

// Makes `folder` if it is missing. A reader sees the whole file or none of it.
std::optional<Failure> write_statistics(const std::string& folder, int rank, int ranks,
                                        const Notes& notes);

}  // namespace pinion
