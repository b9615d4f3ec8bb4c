// Sends that are over as soon as Pinion has a copy of their data. The copy goes by a request of its
// own, which nobody waits for.
#pragma once

#include "interpose/mpi/p2p/decode.h"

namespace pinion::mpi::PINION_ABI {

// MPI_Bsend and its other forms.
class BufferedSend final : public Task {
 public:
  explicit BufferedSend(Message message) : message_(std::move(message)) {}

  void start() override;
  bool failed() const override { return outcome_.failed(); }
  bool done() override { return true; }
  Outcome finish(Status* status) override {
    set_status(status, kAnySource, kAnyTag, 0);
    return outcome_;
  }

 private:
  const Message message_;
  Outcome outcome_;
};

// For MPI_Send, where the native MPI would not wait for a receiver that computes. False if the
// message must be sent as usual.
bool send_copy_if_receiver_is_away(const Message& message) PINION_WITHOUT_LOCK;

}  // namespace pinion::mpi::PINION_ABI
