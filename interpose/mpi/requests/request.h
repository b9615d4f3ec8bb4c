// One operation from its start until the program has heard of its end. A blocking call keeps its
// Request on the stack; the others get theirs from the RequestTable.
//
// Most are a message that the engine carries from or to the program's buffer, and are little more
// than that Transfer. Anything else is a Task.
#pragma once

#include <memory>

#include "interpose/mpi/runtime/outcome.h"
#include "interpose/mpi/runtime/runtime.h"

namespace pinion::mpi::PINION_ABI {

// Its calls mean what those of Request do, and are made without the engine's lock.
class Task {
 public:
  Task() = default;
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;
  virtual ~Task() = default;

  virtual void start() = 0;
  virtual bool failed() const = 0;
  virtual bool done() = 0;
  virtual Outcome finish(Status* status) = 0;
  virtual void cancel() {}
  virtual void attend() {}
  virtual bool delivers_late() const { return false; }
};

enum class Direction : uint8_t { kSend, kSynchronousSend, kReceive };

struct Request {
  enum class Lifetime : uint8_t {
    kSpare,
    kOnce,
    kPersistent,
    kShared,  // The one request of all sends that were over at their start. It never changes.
  };

  // Starts it, or starts it again once it has finished.
  void start() PINION_WITHOUT_LOCK {
    if (task) {
      active = true;
      return task->start();
    }
    const EngineGuard guard;
    start_transfer();
  }

  // The same, for a request without a task.
  [[gnu::always_inline]] void start_transfer() PINION_NEEDS_LOCK {
    active = true;
    reset_transfer();
    if (receives()) return runtime->engine->receive(transfer);
    runtime->engine->send(transfer, direction == Direction::kSynchronousSend);
  }

  [[gnu::always_inline]] void reset_transfer() {
    transfer.envelope = address.envelope;
    transfer.peer = address.peer;
    transfer.cancelled = false;
    transfer.message_size = 0;
    transfer.failure.reset();
  }

  // Whether it could not be prepared or started. It is then done.
  bool failed() const { return task && task->failed(); }

  // Does not drive the engine.
  [[gnu::always_inline]] bool done() const { return task ? task->done() : transfer.done(); }

  // Once done: delivers what was staged, and reports. It may be called again, to the same effect.
  [[gnu::always_inline]] Outcome finish(Status* status) const {
    if (task || transfer.cancelled || transfer.failure ||
        transfer.message_size > transfer.buffer.size) [[unlikely]] {
      return finish_slowly(status);
    }
    report(status);
    return {};
  }

  // As in the native MPIs, a send is never cancelled: it completes as usual.
  void cancel() PINION_WITHOUT_LOCK;

  // The caller will wait until it is done, so the receiver of a send can count on its help.
  void attend() PINION_WITHOUT_LOCK {
    if (active && (task || (!receives() && !transfer.done()))) attend_slowly();
  }

  bool receives() const { return direction == Direction::kReceive; }
  // Whether the program's buffer may get its data some time after the message has arrived.
  bool delivers_late() const {
    return task ? task->delivers_late() : receives() && transfer.memory.device;
  }

  RequestHandle handle{};
  Lifetime lifetime = Lifetime::kSpare;
  Direction direction = Direction::kSend;
  bool active = false;
  bool took_short_way = false;  // It then leaves nothing to clear for its next use.
  Request* next_spare = nullptr;
  std::unique_ptr<Task> task;
  Comm comm{};
  int target = 0;  // Of a send: the rank in `comm`.
  Address address{{Outcome::kNoContext}};
  transport::Transfer transfer;

 private:
  void report(Status* status) const {
    if (!receives()) return set_status(status, kAnySource, kAnyTag, 0);
    set_status(status, transfer.envelope.source, transfer.envelope.tag, transfer.accepted_size());
  }
  Outcome finish_slowly(Status* status) const;
  void attend_slowly() PINION_WITHOUT_LOCK;
};

}  // namespace pinion::mpi::PINION_ABI
