// The receive of a plain message; see plain.h. Has the calls of an Operation, with their meanings.
#pragma once

#include "interpose/mpi/runtime/communicators.h"
#include "interpose/mpi/runtime/outcome.h"
#include "transport/engine/engine.h"

namespace pinion::mpi::PINION_ABI {

class PlainReceive {
 public:
  // Needs the engine's lock.
  void start(transport::Engine& engine, Comm comm, const Address& from, Range bytes) {
    comm_ = comm;
    transfer_.buffer.base = bytes.begin;
    transfer_.buffer.size = bytes.size();
    transfer_.envelope = from.envelope;
    transfer_.peer = from.peer;
    transfer_.cancelled = false;
    transfer_.message_size = 0;
    transfer_.failure.reset();
    engine.receive(transfer_);
  }

  bool done() const { return transfer_.done(); }

  [[gnu::always_inline]] Outcome finish(Status* status) const {
    if (transfer_.cancelled || transfer_.failure || transfer_.message_size > transfer_.buffer.size)
        [[unlikely]] {
      return finish_badly(status);
    }
    set_status(status, transfer_.envelope.source, transfer_.envelope.tag, transfer_.message_size);
    return {};
  }

  void cancel();

  uint64_t context() const { return transfer_.envelope.context; }

 private:
  Outcome finish_badly(Status* status) const;

  Comm comm_{};
  transport::Transfer transfer_;
};

}  // namespace pinion::mpi::PINION_ABI
