// PINION_CHECK, from outside the calls: the same whether Pinion or the native MPI performs them.
#pragma once

#include <optional>

#include "interpose/mpi/abi/abi.h"
#include "interpose/mpi/observe/observer.h"

namespace pinion::mpi::PINION_ABI {

// Checks the call and passes it on. Needs a runtime.
int check_call(ObservedCall& call);

// The same for a wait or a test. Nothing, and does nothing, for another call.
std::optional<int> check_completion(ObservedCall& call);

}  // namespace pinion::mpi::PINION_ABI
