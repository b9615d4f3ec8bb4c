#include "interpose/mpi/p2p/assign.h"

#include "interpose/mpi/p2p/buffered_send.h"
#include "interpose/mpi/p2p/shared_receive.h"
#include "interpose/mpi/staging/staged_task.h"

namespace pinion::mpi::PINION_ABI {
namespace {

bool needs_bounce_buffer(const Message& message) {
  if (message.route == Route::kInvalid) return false;
  return message.from_copy || (message.memory.device && message.route != Route::kCarried);
}

class StagedMessage final : public StagedTask {
 public:
  using StagedTask::StagedTask;

  AttachedBuffer::Claim claim;
};

// Points `message` at a packed bounce buffer, as MPI_BYTEs, if it needs one. The task has failed if
// there is no memory.
std::unique_ptr<StagedMessage> stage(Message& message) {
  auto bounce_buffers = std::make_shared<BounceBuffers>();
  if (message.stays_on_device && !message.from_copy) {
    bounce_buffers->add_in_place(message.memory);
    return std::make_unique<StagedMessage>(std::move(bounce_buffers), message.outcome());
  }
  const std::byte* packed = bounce_buffers->add_packed(
      message.receives() ? Flow::kWritten : Flow::kRead, message.buffer, message.memory);
  Outcome outcome = message.outcome();
  if (packed == nullptr) outcome.fail(kErrNoMem);
  message.buffer = Buffer::of(packed, message.buffer.size);
  message.memory = {};
  message.arguments.data = packed;
  message.arguments.count = message.buffer.size;
  message.arguments.type = native.byte;
  message.has_lasting_type = true;
  return std::make_unique<StagedMessage>(std::move(bounce_buffers), outcome);
}

void address(Request& request, const Message& message) {
  request.direction = message.receives()                             ? Direction::kReceive
                      : message.arguments.mode == Mode::kSynchronous ? Direction::kSynchronousSend
                                                                     : Direction::kSend;
  request.comm = message.arguments.comm;
  request.target = message.arguments.rank;
  request.address = message.address;
}

// For a message whose buffer can be used as it is.
void assign_unstaged(Request& request, Message& message) {
  address(request, message);
  if (message.route == Route::kCarried) {
    request.transfer.buffer = std::move(message.buffer);
    request.transfer.memory = message.memory;
    request.transfer.attended = message.attended;
    request.transfer.may_be_spooled = message.arguments.mode == Mode::kStandard;
    return;
  }
  if (message.route == Route::kEither) {
    request.task = std::make_unique<SharedReceive>(message);
  } else {
    request.task = std::make_unique<NativeMessage>(message);
  }
}

}  // namespace

void assign(Request& request, Message&& message, AttachedBuffer::Claim claim) {
  if (!message.buffered_here && !needs_bounce_buffer(message)) {
    return assign_unstaged(request, message);
  }
  address(request, message);
  if (message.buffered_here) {
    request.task = std::make_unique<BufferedSend>(std::move(message));
    return;
  }
  std::unique_ptr<StagedMessage> task = stage(message);
  if (!task->failed()) assign_unstaged(task->operation, message);
  // Spooling would end the send, and so free its claim, before the message has been received.
  if (claim) task->operation.transfer.may_be_spooled = false;
  task->claim = std::move(claim);
  request.task = std::move(task);
}

void assign_matched(Request& request, Message message, MessageHandle* matched) {
  address(request, message);
  const auto receive = [&](Request& operation) {
    const Arguments& given = message.arguments;
    RequestHandle handle{};
    const int error =
        forward<Call::Imrecv>(given.data, LargeCount{given.count}, given.type, matched, &handle);
    address(operation, message);
    operation.task = std::make_unique<NativeTask>(error, handle, NativeTask::Kind::kStarted);
  };
  if (!message.memory.device) return receive(request);
  std::unique_ptr<StagedMessage> task = stage(message);
  if (!task->failed()) receive(task->operation);
  request.task = std::move(task);
}

}  // namespace pinion::mpi::PINION_ABI
