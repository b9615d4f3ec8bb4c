// Under PINION_CHECK: the signatures of the program's datatypes.
#pragma once

#include <memory>

#include "check/signature.h"
#include "interpose/mpi/native/native.h"

namespace pinion::mpi::PINION_ABI {

// For a good type. Null if its messages are not to be compared: it has MPI_BYTE or MPI_PACKED in
// it, or is too intricate. Thread-safe.
std::shared_ptr<const check::Signature> signature_of(Datatype type) PINION_WITHOUT_LOCK;

}  // namespace pinion::mpi::PINION_ABI
