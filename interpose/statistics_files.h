// When the statistics are written. A thread rewrites them now and then, so that a job which is
// killed leaves them too, and Pinion needs no signal handler.
#pragma once

#include "base/statistics.h"

namespace pinion {

// Gives further members for the file, as `write_statistics` takes them. Any thread may call it.
using MoreStatistics = std::string (*)();
inline constinit MoreStatistics more_statistics = nullptr;

// Gives the trace and the findings their files, and arranges for the statistics if they are asked
// for. Their last version is written by `flush_statistics`, or at exit by a program that never
// finalises.
void schedule_statistics(const Identity& identity, Notes notes);
void flush_statistics();
bool statistics_were_scheduled();

}  // namespace pinion
