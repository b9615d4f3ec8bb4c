// The part that PINION_CHECK has in MPI_Init and MPI_Finalize.
#pragma once

#include <set>
#include <vector>

#include "interpose/mpi/abi/abi.h"
#include "transport/fabric/bootstrap.h"

namespace pinion::mpi::PINION_ABI {

// In MPI_Finalize every rank calls `flush`, then `collect` during a barrier, then `conclude`.
class JobChecker {
 public:
  virtual ~JobChecker() = default;
  virtual void flush() = 0;
  virtual void collect() = 0;
  virtual void conclude() = 0;
};

// Set by observe/. All ranks call it if any checks, and those that do not get null. `checking` is
// by rank of MPI_COMM_WORLD. `threads_before` are those that the process had before MPI_Init.
using StartJobChecker = JobChecker*(transport::Bootstrap& bootstrap, std::vector<bool> checking,
                                    const std::set<pid_t>& threads_before);
inline constinit StartJobChecker* start_job_checker = nullptr;

}  // namespace pinion::mpi::PINION_ABI
