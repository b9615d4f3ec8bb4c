// Gives Pinion's own errors to the program's handlers. None of these calls may be made with the
// engine's lock held.
#pragma once

#include <string>

#include "base/result.h"
#include "interpose/mpi/native/native.h"

namespace pinion::mpi::PINION_ABI {

// An error code of class MPI_ERR_OTHER whose string, where the native MPI allows, names this rank
// and `cause`. A cause is also logged, the first time. A revocation has MPI's own class.
int error_for(const Failure& cause) PINION_WITHOUT_LOCK;

inline bool is_fatal(Errhandler handler) {
  return handler == native.errors_are_fatal || handler == native.errors_abort;
}

bool has_fatal_handler(Comm comm);

// Calls the object's handler, and returns `error`. The native MPI's fatal handlers would name only
// MPI_Comm_call_errhandler, so before one of them Pinion prints the program's call and `details`.
int raise_error(Call call, Comm comm, int error, const std::string& details = {})
    PINION_WITHOUT_LOCK;
int raise_error(Call call, Win window, int error) PINION_WITHOUT_LOCK;
int raise_error(Call call, File file, int error) PINION_WITHOUT_LOCK;

}  // namespace pinion::mpi::PINION_ABI
