// A request of the native MPI's, as part of one of Pinion's.
#pragma once

#include "base/counters.h"
#include "interpose/mpi/requests/request.h"

namespace pinion::mpi::PINION_ABI {

class NativeTask final : public Task {
 public:
  enum class Kind { kStarted, kPersistent };

  // `error` is what the call returned that made `handle`. Each start counts `bytes_to_send` as
  // forwarded.
  NativeTask(int error, RequestHandle handle, Kind kind, size_t bytes_to_send = 0)
      : handle_(error == kSuccess ? handle : native.no_request),
        kind_(kind),
        bytes_to_send_(bytes_to_send),
        done_(error != kSuccess) {
    outcome_.note_native(error);
  }

  ~NativeTask() override {
    if (handle_ != native.no_request && native.frees_requests) {
      native.ask<Call::Request_free>(&handle_);
    }
  }

  // Open MPI frees even a persistent request that has failed. Its error then stays.
  void start() override {
    if (kind_ == Kind::kStarted || handle_ == native.no_request) return;
    counters.bytes_forwarded.add_shared(bytes_to_send_);
    status_ = {};
    outcome_.note_native(native.run<Call::Start>(&handle_));
    done_ = failed();
  }

  bool failed() const override { return outcome_.failed(); }

  bool done() override {
    if (done_) return true;
    int flag = 0;
    outcome_.note_native(native.ask<Call::Test>(&handle_, &flag, &status_));
    done_ = flag != 0 || failed();
    native_had_a_turn = !done_;
    return done_;
  }

  Outcome finish(Status* status) override {
    set_status(status, status_.source, status_.tag, status_.size(), status_.is_cancelled());
    return outcome_;
  }

  void cancel() override {
    if (!done_) native.run<Call::Cancel>(&handle_);
  }

  bool was_cancelled() const { return status_.is_cancelled(); }
  RequestHandle handle() const { return handle_; }

 private:
  RequestHandle handle_;
  const Kind kind_;
  const size_t bytes_to_send_;
  bool done_;
  Outcome outcome_;
  Status status_{};
};

}  // namespace pinion::mpi::PINION_ABI
