// One send or receive that Pinion sees through: carried by the engine, or forwarded from a host
// copy of a device buffer. It can be started again once finished.
//
// None of its calls may be made with the engine's lock held.
#pragma once

#include <memory>

#include "interpose/mpi/p2p/attached_buffers.h"
#include "interpose/mpi/p2p/decode.h"
#include "interpose/mpi/runtime/outcome.h"
#include "interpose/mpi/runtime/pool_block.h"
#include "transport/engine/transfer.h"

namespace pinion::mpi::PINION_ABI {

class Operation {
 public:
  explicit Operation(Plan&& plan) : plan_(std::move(plan)) {}
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  ~Operation() {
    if (has_native_request_ && native.frees_requests)
      native.ask<Call::Request_free>(&native_request_);
  }

  // The send then reads the program's buffer only while it starts.
  void send_from_copy() { from_copy_ = true; }

  // Say that the caller will wait until it is done: before its start, and after.
  void attend() { transfer_.attended = true; }
  void attend_now();

  // Makes the native MPI's request of a forwarded operation. `start` does so too, but a persistent
  // request may outlive its communicator and datatype.
  void prepare();

  void start();
  // In place of `start`, for MPI_Send where the native MPI would not wait for a receiver that
  // computes.
  void start_without_waiting_long();
  void start_matched(transport::UnexpectedMessage::Owner message);
  void start_matched(MessageHandle* forwarded_message);

  bool failed() const { return outcome_.error != kSuccess; }

  // Does not drive the engine.
  bool done() { return with_native_ ? test_native() : transfer_.done(); }

  // Once done: delivers what was staged, and reports. It may be called again, to the same effect.
  Outcome finish(Status* status);

  void cancel();

  // Whether the program's buffer gets its data only in `finish`.
  bool delivers_late() const { return plan_.receives() && is_staged(); }

  bool receives() const { return plan_.receives(); }
  bool is_on(uint64_t context) const {
    return plan_.route == Route::kCarried && plan_.envelope.context == context;
  }

 private:
  // Such a send from a device is copied at once, and can then go without waiting for its receive.
  static constexpr size_t kSmallDeviceSend = 16 * kKiB;

  bool begin();
  bool is_staged() const {
    return from_copy_ ||
           (plan_.memory.device && (plan_.route != Route::kCarried ||
                                    (!plan_.receives() && plan_.buffer.size <= kSmallDeviceSend)));
  }
  bool allocate_staging();
  void fill_staging();
  void deliver(size_t size);
  void send_buffered();
  void send_copy(AttachedBuffer::Claim claim);
  bool is_receiver_away() const;
  bool claim_room(AttachedBuffer::Claim& claim);
  bool test_native();
  MessageFacts facts() const;

  Plan plan_;
  transport::Transfer transfer_;
  PoolBlock staging_;
  AttachedBuffer::Claim claim_;
  Outcome outcome_;
  bool from_copy_ = false;
  bool delivered_ = false;
  bool with_native_ = false;  // The native MPI is working on `native_request_`.
  bool has_native_request_ = false;
  RequestHandle native_request_{};
  Status native_status_;
};

// Waits for a started operation, as a blocking call does.
int complete(Call call, Operation& operation, Status* status);

}  // namespace pinion::mpi::PINION_ABI
