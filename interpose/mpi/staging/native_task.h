// A request of the native MPI's whose call got bounce buffers in place of device buffers.
#pragma once

#include <memory>

#include "interpose/mpi/runtime/outcome.h"
#include "interpose/mpi/staging/bounce_buffers.h"

namespace pinion::mpi::PINION_ABI {

// Has the calls of an Operation, with their meanings.
class StagedRequest {
 public:
  StagedRequest(RequestHandle request, std::shared_ptr<BounceBuffers> bounce_buffers, Comm comm)
      : request_(request), bounce_buffers_(std::move(bounce_buffers)), outcome_{.comm = comm} {}
  StagedRequest(const StagedRequest&) = delete;
  StagedRequest& operator=(const StagedRequest&) = delete;
  ~StagedRequest() {
    if (request_ != native.no_request && native.frees_requests)
      native.ask<Call::Request_free>(&request_);
  }

  // For a persistent one.
  void start() {
    outcome_.reset();
    outcome_.note(bounce_buffers_->fill());
    if (!failed()) outcome_.note_native(native.run<Call::Start>(&request_));
    started_ = true;
    done_ = failed();
  }

  bool failed() const { return outcome_.error != kSuccess; }

  bool done() {
    if (done_) return true;
    int flag = 0;
    outcome_.note_native(native.ask<Call::Test>(&request_, &flag, &status_));
    return done_ = flag != 0 || failed();
  }

  Outcome finish(Status* status) {
    if (!failed()) outcome_.note(bounce_buffers_->deliver());
    set_status(status, status_.source, status_.tag, status_.size(), status_.is_cancelled());
    return outcome_;
  }

  void cancel() {
    if (!done_) native.run<Call::Cancel>(&request_);
  }

  RequestHandle native_handle() const { return request_; }

  // Any thread may call it. An inactive request has nothing to copy.
  Outcome copy_partition(int partition) const {
    Outcome outcome{.comm = outcome_.comm};
    if (started_) outcome.note(bounce_buffers_->copy_partition(partition));
    return outcome;
  }

  bool delivers_late() const { return bounce_buffers_->has_output(); }

 private:
  RequestHandle request_;
  std::shared_ptr<BounceBuffers> bounce_buffers_;
  Outcome outcome_;
  Status status_{};
  bool started_ = false;
  bool done_ = false;
};

}  // namespace pinion::mpi::PINION_ABI
