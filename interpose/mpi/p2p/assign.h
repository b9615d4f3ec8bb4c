// The long way: gives a Request what it needs for a Message.
#pragma once

#include "interpose/mpi/p2p/attached_buffers.h"
#include "interpose/mpi/p2p/decode.h"

namespace pinion::mpi::PINION_ABI {

// Afterwards the request can be started, also after the program has freed the communicator and the
// datatype. A send from a copy keeps `claim` until it is destroyed.
void assign(Request& request, Message&& message, AttachedBuffer::Claim claim = nullptr)
    PINION_WITHOUT_LOCK;

// For the receive of a message that the native MPI has matched.
void assign_matched(Request& request, Message message, MessageHandle* matched) PINION_WITHOUT_LOCK;

}  // namespace pinion::mpi::PINION_ABI
