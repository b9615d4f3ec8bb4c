// How an operation ended. Raising runs the program's handler, so it comes after all bookkeeping.
// None of these calls may be made with the engine's lock held.
#pragma once

#include <optional>

#include "interpose/mpi/runtime/errors.h"
#include "transport/engine/transfer.h"

namespace pinion::mpi::PINION_ABI {

// What a fatal error says about the message. Ranks are those of its communicator.
struct MessageFacts {
  enum class Role : uint8_t { kUnknown, kSend, kReceive, kProbe };
  static constexpr int kNoTag = INT_MIN;  // Of a collective's message.

  static MessageFacts of_receive(const transport::Transfer& receive);
  std::string describe() const;

  Role role = Role::kUnknown;
  int rank = 0;
  int tag = 0;
  size_t size = 0;
  size_t room = 0;
};

struct Outcome {
  static constexpr uint64_t kNoContext = UINT64_MAX;  // The communicator is not a carried one.

  bool failed() const { return error != kSuccess; }
  void reset() { error = kSuccess; }

  // The first error stays.
  void fail(int own_error) {
    if (error != kSuccess) return;
    error = own_error;
    raised = false;
  }
  void note(const std::optional<Failure>& cause) {
    if (cause) fail(error_for(*cause));
  }
  // The native MPI has called the handler for such an error.
  void note_native(int result) {
    error = result;
    raised = true;
  }

  // `call` is the program's.
  int raise(Call call) const PINION_WITHOUT_LOCK {
    return error == kSuccess || raised ? error : call_handler(call);
  }

  int error = kSuccess;
  bool raised = false;  // By the native MPI.
  Comm comm{};
  uint64_t context = kNoContext;
  MessageFacts message{};

 private:
  int call_handler(Call call) const;
};

}  // namespace pinion::mpi::PINION_ABI
