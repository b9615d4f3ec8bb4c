// One send or receive that Pinion sees through: carried by the engine, or forwarded from a host
// copy of a device buffer. It can be started again once finished.
//
// None of its calls may be made with the engine's lock held.
#pragma once

#include <memory>

#include "interpose/mpi/logic/host.h"
#include "interpose/mpi/logic/plan.h"
#include "transport/transfer.h"

namespace pinion::mpi::PINION_ABI {

// How an operation ended. Raising runs the program's handler, so it comes after all bookkeeping.
struct Outcome {
  static constexpr uint64_t kNoContext = UINT64_MAX;  // The communicator is not a carried one.

  int raise() const { return error == kSuccess || raised ? error : call_handler(); }

  int error = kSuccess;
  bool raised = false;  // By the host.
  Comm comm{};
  uint64_t context = 0;

 private:
  int call_handler() const;
};

class Operation {
 public:
  explicit Operation(Plan&& plan) : plan_(std::move(plan)) {}
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  ~Operation() {
    if (has_host_request_ && !host.finalized) host.run<Call::Request_free>(&host_request_);
  }

  // The send then reads the program's buffer only while it starts.
  void send_from_copy() { from_copy_ = true; }

  // Says that the caller will wait until it is done.
  void attend() { transfer_.attended = true; }

  // Makes the host's request of a forwarded operation. `start` does so too, but a persistent
  // request may outlive its communicator and datatype.
  void prepare();

  void start();
  void start_matched(transport::Message::Owner message);
  void start_matched(MessageHandle* forwarded_message);

  bool failed() const { return error_ != kSuccess; }

  // Does not drive the engine.
  bool done() { return with_host_ ? test_host() : transfer_.done(); }

  // Once done: delivers what was staged, and reports. It may be called again, to the same effect.
  Outcome finish(Status* status);

  void cancel();

  // Whether the program's buffer gets its data only in `finish`.
  bool delivers_late() const { return plan_.receives() && plan_.memory.device; }

 private:
  struct ReturnToPool {
    void operator()(std::byte* block) const;
  };

  bool begin();
  bool is_staged() const { return plan_.memory.device || from_copy_; }
  bool allocate_staging();
  void fill_staging();
  void deliver(size_t size);
  void send_buffered();
  bool test_host();
  void note_host_result(int error);
  void fail(int error);

  Plan plan_;
  transport::Transfer transfer_;
  std::unique_ptr<std::byte, ReturnToPool> staging_;
  int error_ = kSuccess;
  bool raised_ = false;
  bool from_copy_ = false;
  bool cancelled_ = false;
  bool delivered_ = false;
  bool with_host_ = false;  // The host is working on `host_request_`.
  bool has_host_request_ = false;
  RequestHandle host_request_{};
  Status host_status_;
};

// Waits for a started operation, as a blocking call does.
int complete(Operation& operation, Status* status);

}  // namespace pinion::mpi::PINION_ABI
