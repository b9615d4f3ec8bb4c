// What an observed call does with the program's memory, whoever performs it.
#pragma once

#include "interpose/mpi/observe/observer.h"
#include "interpose/mpi/runtime/runtime.h"
#include "interpose/mpi/staging/call_buffers.h"

namespace pinion::mpi::PINION_ABI {

struct BufferUse {
  Flow flow;
  Buffer buffer;
  std::optional<MessageArguments> message;  // Not of a collective, nor of a matched receive.
  bool point_to_point = false;
  Datatype type{};
  bool described = true;  // If Pinion cannot lay out the datatype, `buffer` is empty.
};

// Nothing for a call that neither takes a buffer nor makes a request.
std::optional<Completion> completion_of_buffers(Call call);

// Nothing for bad arguments, nor for a buffer of no bytes unless it is a message's.
std::optional<BufferUse> use_of(const BufferArgument& argument, bool point_to_point);

// Calls `visit(BufferUse)` for those that the call touches on this rank. Needs a runtime.
template <class Visit>
void for_each_buffer(const ObservedCall& call, Visit visit) {
  const CallSpec& spec = call_specs[index_of(call.call)];
  if (spec.describe == nullptr) return;
  CallBuffers buffers;
  spec.describe(call.call, call.words, buffers);
  for (const BufferArgument& argument : buffers.all()) {
    if (auto use = use_of(argument, spec.is_point_to_point)) visit(std::move(*use));
  }
}

}  // namespace pinion::mpi::PINION_ABI
