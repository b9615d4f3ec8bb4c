// An operation that works on bounce buffers in place of the program's.
#pragma once

#include "interpose/mpi/requests/request.h"
#include "interpose/mpi/staging/bounce_buffers.h"

namespace pinion::mpi::PINION_ABI {

class StagedTask : public Task {
 public:
  // An error of the staging itself is added to `outcome`, which may have one already.
  StagedTask(std::shared_ptr<BounceBuffers> bounce_buffers, const Outcome& outcome)
      : bounce_buffers_(std::move(bounce_buffers)), outcome_(outcome), usable_(!outcome.failed()) {}

  void start() override {
    if (!usable_) return;
    outcome_.reset();
    outcome_.note(bounce_buffers_->fill());
    started_ = !outcome_.failed();
    if (started_) operation.start();
  }

  // In place of `start`, if the buffers are filled and `operation` is under way.
  void note_started() { started_ = operation.active = true; }

  bool failed() const override { return outcome_.failed() || operation.failed(); }
  bool done() override { return !started_ || operation.done(); }

  // A receive delivers as much as has come, also of a message that was too long.
  Outcome finish(Status* status) override {
    if (!started_) return outcome_.failed() ? outcome_ : operation.finish(status);
    Status own{};
    const Outcome outcome = operation.finish(&own);
    set_status(status, own.source, own.tag, own.size(), own.is_cancelled());
    if (operation.receives()) {
      outcome_.note(bounce_buffers_->deliver(own.is_cancelled() ? 0 : own.size()));
    } else if (!outcome.failed()) {
      outcome_.note(bounce_buffers_->deliver());
    }
    return outcome.failed() ? outcome : outcome_;
  }

  void cancel() override {
    if (started_) operation.cancel();
  }
  void attend() override {
    if (started_) operation.attend();
  }
  bool delivers_late() const override { return bounce_buffers_->has_output(); }

  // Any thread may call it. An inactive request has nothing to copy.
  Outcome copy_partition(int partition) const {
    Outcome outcome{.comm = outcome_.comm};
    if (started_) outcome.note(bounce_buffers_->copy_partition(partition));
    return outcome;
  }

 private:
  const std::shared_ptr<BounceBuffers> bounce_buffers_;
  Outcome outcome_;
  const bool usable_;
  bool started_ = false;

 public:
  Request operation;  // On the bounce buffers. It comes last, so that it goes before they do.
};

}  // namespace pinion::mpi::PINION_ABI
