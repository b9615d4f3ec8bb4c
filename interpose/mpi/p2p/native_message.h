// A send or a receive that the native MPI performs, as part of a request of Pinion's.
#pragma once

#include "interpose/mpi/p2p/decode.h"
#include "interpose/mpi/requests/native_task.h"

namespace pinion::mpi::PINION_ABI {

class NativeMessage final : public Task {
 public:
  // Unless the message is persistent, its handles must last until `start`.
  explicit NativeMessage(const Message& message);

  void start() override;
  bool failed() const override { return task_ && task_->failed(); }
  bool done() override { return task_->done(); }
  Outcome finish(Status* status) override { return task_->finish(status); }
  void cancel() override { task_->cancel(); }

  // Of a persistent one: false if it could not be made, or the native MPI has freed it on an error.
  bool can_start() const { return task_->handle() != native.no_request; }
  // Once it is done.
  bool was_cancelled() const { return task_->was_cancelled(); }

 private:
  const Arguments given_;
  const bool persistent_;
  const bool is_expected_;  // It is not just one half of a receive from any source.
  const size_t bytes_to_send_;
  std::optional<NativeTask> task_;
};

}  // namespace pinion::mpi::PINION_ABI
