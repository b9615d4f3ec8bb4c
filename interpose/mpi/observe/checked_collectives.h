// Under PINION_CHECK: compares each collective call with that of the previous rank of its
// communicator. Communicator constructors and MPI_Finalize count as collectives. Thread-safe.
#pragma once

#include <optional>

#include "check/collective_call.h"
#include "check/finding.h"
#include "interpose/mpi/observe/observer.h"
#include "interpose/mpi/runtime/runtime.h"

namespace pinion::mpi::PINION_ABI {

struct BegunCollective {
  check::CollectiveCall call;
  Comm comm;
  bool needs_all;  // It is no neighbourhood collective.
};

bool counts_as_collective(Call call);

// Numbers such a call, and tells the next rank of it. Nothing on a communicator whose members are
// not known.
std::optional<BegunCollective> begin_collective(const ObservedCall& call, const check::Site& site);

// Waits a little for the previous rank's call, so that a mismatch is reported before it does harm.
void await_previous_rank(const check::CollectiveCall& own);

// For the previous rank's, which is rank `who` of the communicator.
void on_collective_notice(const check::CollectiveCall& theirs, int who);

// The last few of each communicator.
std::vector<check::CollectiveCall> recent_collectives();

// At the end, when all notices have come.
void report_omitted_collectives();

void forget_collectives_on(Comm comm);

}  // namespace pinion::mpi::PINION_ABI
