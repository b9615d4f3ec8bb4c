// How an operation ended. Raising runs the program's handler, so it comes after all bookkeeping.
// None of these calls may be made with the engine's lock held.
#pragma once

#include <optional>

#include "base/result.h"
#include "interpose/mpi/logic/host.h"

namespace pinion::mpi::PINION_ABI {

// An error code of class MPI_ERR_OTHER whose string, where the host allows, names this rank and
// `cause`. A cause is also logged, the first time.
int error_for(const Failure& cause);

struct Outcome {
  static constexpr uint64_t kNoContext = UINT64_MAX;  // The communicator is not a carried one.

  void reset() { error = kSuccess; }

  // The first error stays.
  void fail(int own_error) {
    if (error != kSuccess) return;
    error = own_error;
    raised = false;
  }
  void note(const std::optional<Failure>& cause) {
    if (cause) fail(error_for(*cause));
  }
  void note_host(int result) {
    error = result;
    raised = true;
  }

  int raise() const { return error == kSuccess || raised ? error : call_handler(); }

  int error = kSuccess;
  bool raised = false;  // By the host.
  Comm comm{};
  uint64_t context = kNoContext;

 private:
  int call_handler() const;
};

}  // namespace pinion::mpi::PINION_ABI
