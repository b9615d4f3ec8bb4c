// For the profile: how many bytes each call moves, and why one was left to the native MPI.
//
// Bytes count where they are given: a send's, and this rank's part of a collective. So the bytes of
// all functions add up without counting any twice, except that a broadcast counts on every rank.
#pragma once

#include "interpose/mpi/abi/abi.h"

namespace pinion::mpi::PINION_ABI {

void implement_call_measures();

}  // namespace pinion::mpi::PINION_ABI
