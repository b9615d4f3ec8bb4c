// The part that PINION_CHECK has in MPI_Init and MPI_Finalize.
#pragma once

#include <vector>

#include "interpose/mpi/abi/abi.h"

namespace pinion::mpi::PINION_ABI {

// In MPI_Finalize every rank calls `flush`, then `collect` during a barrier, then `conclude`.
class JobChecker {
 public:
  virtual ~JobChecker() = default;
  virtual void flush() = 0;
  virtual void collect() = 0;
  virtual void conclude() = 0;
};

// Set by observe/. `checking` says for each rank of MPI_COMM_WORLD whether it checks.
using StartJobChecker = JobChecker*(std::vector<bool> checking);
inline constinit StartJobChecker* start_job_checker = nullptr;

}  // namespace pinion::mpi::PINION_ABI
