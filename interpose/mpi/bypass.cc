// The statistics of a process that has used MPI without Pinion noticing, so that its user can tell.

#include <cstdlib>

#include "base/log.h"
#include "interpose/mpi/host_library.h"
#include "interpose/mpi/process.h"

namespace pinion::mpi {
namespace {

// MPI is over, so only the launcher's variables can tell.
int from_launcher(std::initializer_list<const char*> names, int otherwise) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name)) return std::atoi(value);
  }
  return otherwise;
}

[[gnu::destructor]] void report_bypass() {
  if (statistics_were_scheduled() ||
      (!std::getenv("PINION_STATS") && !std::getenv("PINION_TRACE"))) {
    return;
  }
  const auto library = HostLibrary::find();
  if (!library || !library->was_initialized() || !process().options.enable) return;
  const char* cause = library->abi() == Abi::kUnknown
                          ? "Pinion does not know the ABI of "
                          : "the program called MPI_Init through the handle of ";
  schedule_statistics(
      {job_from_launcher(),
       from_launcher({"OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID"}, 0),
       from_launcher({"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_NTASKS"}, 1)},
      {{"MPI_COMM_WORLD", std::string("bypassed (") + cause + library->path() + ")"}});
  flush_statistics();
}

}  // namespace
}  // namespace pinion::mpi
