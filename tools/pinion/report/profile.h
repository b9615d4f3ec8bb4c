// The MPI profile in the statistics, of one rank or added up.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "tools/pinion/report/frame.h"

struct json_t;

namespace pinion::report {

struct CallTotal {
  void add(const CallTotal& other);

  uint64_t calls = 0;
  std::optional<uint64_t> bytes;  // Of the functions that send.
  uint64_t ns = 0;
};

struct FunctionProfile : CallTotal {
  std::map<std::string, CallTotal> forwarded;  // By the reason.
  uint64_t most_ns = 0;                        // On one rank.
};

// From the end of MPI_Init to the start of MPI_Finalize.
struct RankTime {
  uint64_t run_ns = 0;
  uint64_t mpi_ns = 0;  // Of the thread that had most.
};

// The calls that ranks were in when they last wrote their statistics.
struct OpenCalls {
  std::set<uint32_t> ranks;
  uint64_t longest_ns = 0;
};

struct SampledTime {
  uint64_t ns = 0;
  std::set<uint32_t> ranks;
};

struct Profile {
  // Empty if the file has none.
  static Profile of_rank(const json_t* statistics, uint32_t rank);
  void add(const Profile& other);

  bool empty() const { return ranks.empty(); }
  RankTime total() const;
  // The ranks with the least and the most time in MPI.
  std::pair<uint32_t, uint32_t> extremes() const;
  // What the host MPI sent in collective and one-sided calls.
  uint64_t bytes_of_other_forwarded_calls() const;

  std::map<uint32_t, RankTime> ranks;
  std::map<std::string, FunctionProfile> functions;
  std::map<std::string, OpenCalls> open_calls;
  std::map<std::pair<std::string, RecordedStack>, SampledTime> samples;
};

// MPI_Init and MPI_Finalize.
bool is_outside_run(const std::string& function);
bool sends_to_one_rank(const std::string& function);

}  // namespace pinion::report
