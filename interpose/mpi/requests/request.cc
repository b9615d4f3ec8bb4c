#include "interpose/mpi/requests/request.h"

namespace pinion::mpi::PINION_ABI {

[[gnu::noinline]] Outcome Request::finish_slowly(Status* status) const {
  if (task) return task->finish(status);
  if (transfer.cancelled) {
    set_status(status, kAnySource, kAnyTag, 0, true);
    return {};
  }
  report(status);
  Outcome outcome{.comm = comm, .context = address.envelope.context};
  outcome.message = receives() ? MessageFacts::of_receive(transfer)
                               : MessageFacts{MessageFacts::Role::kSend, target,
                                              address.envelope.tag, transfer.buffer.size};
  if (transfer.message_size > transfer.buffer.size) outcome.fail(kErrTruncate);
  if (transfer.failure) outcome.note(*transfer.failure);
  return outcome;
}

void Request::cancel() {
  if (task) return task->cancel();
  if (!receives()) return;
  const EngineGuard guard;
  runtime->engine->cancel(transfer);
}

[[gnu::noinline]] void Request::attend_slowly() {
  if (task) return task->attend();
  const EngineGuard guard;
  runtime->engine->attend(transfer);
}

}  // namespace pinion::mpi::PINION_ABI
