// Writes stats.RANK.json; docs/formats.md gives the format.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/result.h"

namespace pinion {

// What Pinion uses and why, as (topic, sentence).
using Notes = std::vector<std::pair<std::string, std::string>>;

// Which rank of which job a process is.
struct Identity {
  uint64_t job;
  int rank;
  int ranks;
  bool spawned = false;
};

// `more` has further members of the file's object, each preceded by a comma.
std::string statistics_json(const Identity& identity, const Notes& notes,
                            const std::string& more = {});

// Makes `folder` if it is missing. A reader sees the whole file or none of it. If another job's
// file has that name, it is kept as earlier.RANK.JOB.json.
std::optional<Failure> write_statistics(const std::string& folder, const Identity& identity,
                                        const Notes& notes, const std::string& more = {});

// Removes that file, unless it is another job's by now.
void withdraw_statistics(const std::string& folder, const Identity& identity);

}  // namespace pinion
