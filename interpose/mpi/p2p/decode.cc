#include "interpose/mpi/p2p/decode.h"

#include "interpose/mpi/native/quirks.h"
#include "interpose/mpi/p2p/attached_buffers.h"

namespace pinion::mpi::PINION_ABI {

Message::Message(const Arguments& given, Lookup found)
    : Message(given, given.rank == kProcNull ? Route::kNowhere : Route::kForwarded) {
  if (found.communicator) {
    const bool nowhere = route == Route::kNowhere;  // Its tag is checked all the same.
    const auto good = found.address_of(given, nowhere ? found.communicator->rank : given.rank);
    route = !good     ? Route::kInvalid
            : nowhere ? Route::kNowhere
                      : route_of(*found.communicator, good->peer);
    if (route == Route::kForwarded) {
      note_native_message();
      if (receives()) found.communicator->route_order.note_native_receive();
    } else if (good) {
      address = *good;
    }
  } else if (route == Route::kForwarded && runtime) {
    note_native_in_use();
  }
  if (given.mode == Mode::kBuffered) {
    // Before MPI 4.1 the native MPI knows nothing of a communicator's own buffer.
    buffered_here = route == Route::kCarried ||
                    (route == Route::kForwarded && !native.has(Call::Comm_attach_buffer) &&
                     attached_buffers->find(key_of(given.comm)));
  }
  has_buffer_ = found.type != nullptr;
  if (!has_buffer_) return;
  found.type->describe(given.data, given.count, buffer);
  has_lasting_type = found.type->flat().predefined;
}

void Message::resolve() {
  using Verdict = Datatypes::Verdict;
  if (runtime == nullptr) return;
  if (!has_buffer_) {
    const Verdict verdict =
        arguments.count < 0
            ? Verdict::kInvalid
            : runtime->datatypes.describe(arguments.data, arguments.count, arguments.type, buffer);
    if (verdict == Verdict::kInvalid) route = Route::kInvalid;
    if (verdict == Verdict::kUnsupported && needs_engine()) route = Route::kUnsupported;
  }
  if (buffer.size > 0 && (needs_engine() || route == Route::kForwarded)) {
    const uintptr_t first = buffer.first_address();
    if (first == 0) route = Route::kInvalid;
    if (first != 0) memory = runtime->classify(first);
  }
  if (!memory.device) return;
  cuda::Gpu& gpu = *runtime->driver.known();
  if (!buffer.contiguous() && needs_engine()) gpu.prepare_for_scattered(memory);
  stays_on_device = (route == Route::kForwarded || route == Route::kEither) &&
                    native_takes_device_buffers(Call::Send);
  if (stays_on_device) gpu.wait_for_program(memory);  // The native MPI will meet any failure too.
}

Outcome Message::outcome() const {
  using Role = MessageFacts::Role;
  const Arguments& given = arguments;
  return {.comm = given.comm,
          .context = address.envelope.context,
          .message = receives()
                         ? MessageFacts{Role::kReceive, given.rank, given.tag, 0, buffer.size}
                         : MessageFacts{Role::kSend, given.rank, given.tag, buffer.size}};
}

int Message::raise_unsupported(Call call) const {
  log(LogLevel::kError, "a datatype was made by a constructor that Pinion does not know");
  Outcome failure = outcome();
  failure.fail(kErrType);
  return failure.raise(call);
}

}  // namespace pinion::mpi::PINION_ABI
