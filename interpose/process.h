// What a process keeps from its first MPI call until it exits, whatever the ABI.
#pragma once

#include "base/options.h"
#include "cache/pool.h"
#include "cuda/driver.h"
#include "interpose/statistics_files.h"

namespace pinion {

struct Process : ParsedOptions {
  cache::Pool pool;
  cuda::Driver driver{options.cuda_order};
};

Process& create_process();

// Never destroyed: programs call MPI from their own destructors.
inline Process& process() {
  static Process& instance = create_process();
  return instance;
}

// At the first MPI call: starts the trace and the checks if asked. True if calls are to be
// observed.
bool start_observing();

// For ranks that cannot agree on a job id among themselves.
uint64_t job_from_launcher();

}  // namespace pinion
