#include "interpose/mpi/p2p/plain_receive.h"

#include "interpose/mpi/runtime/runtime.h"

namespace pinion::mpi::PINION_ABI {

Outcome PlainReceive::finish_badly(Status* status) const {
  Outcome outcome{
      .comm = comm_, .context = context(), .message = MessageFacts::of_receive(transfer_)};
  if (transfer_.cancelled) {
    set_status(status, kAnySource, kAnyTag, 0, true);
    return outcome;
  }
  set_status(status, transfer_.envelope.source, transfer_.envelope.tag, transfer_.accepted_size());
  if (transfer_.message_size > transfer_.buffer.size) outcome.fail(kErrTruncate);
  if (transfer_.failure) outcome.note(*transfer_.failure);
  return outcome;
}

void PlainReceive::cancel() {
  const std::lock_guard guard(runtime->lock);
  runtime->engine.cancel(transfer_);
}

}  // namespace pinion::mpi::PINION_ABI
