// Writes statistics for a process whose MPI calls bypassed Pinion, so that its user can tell.

#include <cstdlib>

#include "base/folder_variable.h"
#include "interpose/mpi/binding.h"
#include "interpose/process.h"

namespace pinion::mpi {
namespace {

// The first of these variables that is set. MPI has ended by now, so only the launcher's variables
// give the rank and the job's size.
int from_launcher(std::initializer_list<const char*> names, int otherwise) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name)) return std::atoi(value);
  }
  return otherwise;
}

// Empty if the process has started no MPI.
std::string cause_of_bypass() {
  const auto libraries = NativeLibrary::find_all();
  for (const NativeLibrary& library : libraries) {
    if (!library.was_initialized()) continue;
    const NativeLibrary& native = libraries.front();
    if (&library != &native && library.is_of_known_family()) {
      return library.path() + " is a second MPI, and Pinion serves only " + native.path();
    }
    const std::string cause = why_unknown(library);
    return cause.empty() ? "MPI_Init reached " + library.path() + " without the loader" : cause;
  }
  return {};
}

[[gnu::destructor]] void report_bypass() {
  if (statistics_were_scheduled() ||
      (!names_a_folder("PINION_STATS") && !names_a_folder("PINION_TRACE"))) {
    return;
  }
  const std::string cause = cause_of_bypass();
  if (cause.empty() || !process().options.enable) return;
  schedule_statistics(
      {job_from_launcher(),
       from_launcher({"OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID"}, 0),
       from_launcher({"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_NTASKS"}, 1)},
      {{"MPI_COMM_WORLD", "bypassed (" + cause + ")"}});
  flush_statistics();
}

}  // namespace
}  // namespace pinion::mpi
