#include "interpose/mpi/p2p/buffered_send.h"

#include "interpose/mpi/p2p/assign.h"
#include "interpose/mpi/requests/wait.h"

namespace pinion::mpi::PINION_ABI {
namespace {

Outcome send_copy(Message message, AttachedBuffer::Claim claim) {
  message.arguments.mode = Mode::kStandard;
  message.buffered_here = false;
  message.attended = false;
  message.persistent = false;
  message.from_copy = true;
  Request& request = requests->create();
  assign(request, std::move(message), std::move(claim));
  request.start();
  const Outcome outcome = request.failed() ? request.finish(status_ignore()) : Outcome{};
  requests->abandon(request);
  return outcome;
}

// False if the message does not fit the attached buffer. The program may know that an earlier
// message has been received before word of that is here, so this waits a little for room.
bool claim_room(const Message& message, AttachedBuffer::Claim& claim) {
  constexpr auto kPatience = std::chrono::seconds(2);
  if (message.buffer.size <= AttachedBuffer::kLargestUncounted) return true;
  const Clock::time_point deadline = Clock::now() + kPatience;
  bool fits = false;
  const auto is_decided = [&] {
    const EngineGuard guard;
    AttachedBuffer* buffer = attached_buffers->serving(message.arguments.comm);
    if (buffer == nullptr) return true;
    const bool was_empty = buffer->is_empty();
    if (!buffer->is_automatic()) claim = buffer->claim(message.buffer.size);
    fits = claim || buffer->is_automatic();
    return fits || was_empty;
  };
  wait_until([&] {
    if (is_decided()) return true;
    requests->reap();
    return is_decided() || Clock::now() > deadline;
  });
  return fits;
}

// A receiver that is in MPI takes the message or spools it, and so does the progress thread of one
// that has receives posted.
bool is_receiver_away(const Message& message) {
  const transport::Peer peer = message.address.peer;
  const transport::Presence* receiver = runtime->fabric.presence_of(peer);
  if (receiver == nullptr) return false;
  constexpr size_t kBytesPerNanosecond = 64;  // The patience is a small part of the copy's time.
  const auto patience = std::chrono::microseconds(5) +
                        std::chrono::nanoseconds(message.buffer.size / kBytesPerNanosecond);
  const auto is_in_mpi = [receiver] {
    return receiver->has(transport::Presence::kReceives) || receiver->is_attended() ||
           receiver->is_in_native();
  };
  for (const Clock::time_point deadline = Clock::now() + patience; !is_in_mpi(); runtime->poll()) {
    if (peer == runtime->rank || Clock::now() > deadline) return true;
  }
  return false;
}

}  // namespace

void BufferedSend::start() {
  AttachedBuffer::Claim claim;
  if (claim_room(message_, claim)) {
    outcome_ = send_copy(message_, std::move(claim));
  } else {
    outcome_ = message_.outcome();
    outcome_.fail(kErrBuffer);
  }
}

bool send_copy_if_receiver_is_away(const Message& message) {
  const size_t size = message.buffer.size;
  if (message.route != Route::kCarried || message.memory.device ||
      size > runtime->native_settings.buffering.while_away ||
      size <= runtime->engine.unguarded().eager_limit(message.address.peer) ||
      !is_receiver_away(message)) {
    return false;
  }
  requests->reap();
  EngineGuard guard;
  AttachedBuffer::Claim claim = attached_buffers->for_absent_receivers().claim(size);
  guard.unlock();
  return claim && !send_copy(message, std::move(claim)).failed();
}

}  // namespace pinion::mpi::PINION_ABI
