#include "interpose/mpi/runtime/outcome.h"

#include "interpose/mpi/runtime/runtime.h"

namespace pinion::mpi::PINION_ABI {

std::string MessageFacts::describe() const {
  if (role == Role::kUnknown) return {};
  const std::string who = (rank == kAnySource ? "any rank" : "rank " + std::to_string(rank)) +
                          (tag == kNoTag    ? ""
                           : tag == kAnyTag ? " with any tag"
                                            : " with tag " + std::to_string(tag));
  const std::string bytes = std::to_string(size) + " bytes";
  if (role == Role::kSend) return "a message of " + bytes + " to " + who;
  if (role == Role::kProbe) return "a probe for a message from " + who;
  return "a message " + (size > 0 ? "of " + bytes + " " : "") + "from " + who +
         ", for a buffer of " + std::to_string(room) + " bytes";
}

MessageFacts MessageFacts::of_receive(const transport::Transfer& receive) {
  constexpr int kAny = transport::Envelope::kAny;
  const transport::Envelope& envelope = receive.envelope;
  return {Role::kReceive, envelope.source == kAny ? kAnySource : envelope.source,
          envelope.tag == kAny ? kAnyTag : envelope.tag, receive.message_size, receive.buffer.size};
}

// The handler of a communicator that has been freed cannot be called any more.
[[gnu::noinline]] int Outcome::call_handler(Call call) const {
  bool alive = context == kNoContext;
  if (!alive) {
    const EngineGuard guard;
    const Communicator* communicator = runtime->communicators->find(comm);
    alive = communicator != nullptr && communicator->context == context;
    if (!alive && runtime->communicators->returned_errors(context)) return error;
  }
  return raise_error(call, alive ? comm : native.world, error, message.describe());
}

}  // namespace pinion::mpi::PINION_ABI
