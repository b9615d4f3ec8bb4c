// What an observed call does with the program's memory, whoever performs it.
#pragma once

#include "interpose/mpi/observe/observer.h"
#include "interpose/mpi/staging/staged_call.h"

namespace pinion::mpi::PINION_ABI {

// Of a send or a receive.
struct MessageArguments {
  int rank;
  int tag;
  Comm comm;
};

struct BufferUse {
  Flow flow;
  Buffer buffer;
  std::optional<MessageArguments> message;  // Not of a collective, nor of a matched receive.
  bool point_to_point = false;
  bool described = true;  // If Pinion cannot lay out the datatype, `buffer` is empty.
};

// Nothing for a call that neither takes a buffer nor makes a request.
std::optional<Completion> completion_of_buffers(Call call);

// Both need a runtime, and leave out what the call does not touch on this rank or has bad arguments
// for. The first has only its send and its receive, even of no bytes, and allocates nothing.
std::array<std::optional<BufferUse>, 2> messages_of(const ObservedCall& call);
std::vector<BufferUse> buffers_of(const ObservedCall& call);

}  // namespace pinion::mpi::PINION_ABI
