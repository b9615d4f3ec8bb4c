#include "interpose/mpi/logic/operation.h"

#include <mutex>

#include "interpose/mpi/logic/waiting.h"
#include "interpose/mpi/process.h"

namespace pinion::mpi::PINION_ABI {
namespace {

template <class... Message>
int init_host_request(Mode mode, Message... message) {
  switch (mode) {
    case Mode::kStandard: return forward<Call::Send_init>(message...);
    case Mode::kSynchronous: return forward<Call::Ssend_init>(message...);
    case Mode::kBuffered: return forward<Call::Bsend_init>(message...);
    case Mode::kReady: return forward<Call::Rsend_init>(message...);
    case Mode::kReceive: break;
  }
  return forward<Call::Recv_init>(message...);
}

}  // namespace

// A communicator that has been freed has no handler any more.
int Outcome::call_handler() const {
  bool alive = context == kNoContext;
  if (!alive) {
    const std::lock_guard guard(runtime->lock);
    const Communicator* communicator = runtime->communicators.find(comm);
    alive = communicator != nullptr && communicator->context == context;
  }
  return host.raise(alive ? comm : host.world, error);
}

void Operation::ReturnToPool::operator()(std::byte* block) const {
  process().pool.deallocate(block);
}

void Operation::fail(int error) {
  error_ = error;
  raised_ = false;
}

void Operation::note_host_result(int error) {
  error_ = error;
  raised_ = true;
}

bool Operation::allocate_staging() {
  if (!staging_) {
    staging_.reset(static_cast<std::byte*>(process().pool.allocate(plan_.buffer.size)));
  }
  if (!staging_) fail(kErrNoMem);
  return staging_ != nullptr;
}

void Operation::fill_staging() {
  const size_t size = plan_.buffer.size;
  if (!plan_.memory.device) return plan_.buffer.pack(0, size, staging_.get());
  counters.bytes_device_staged.add_shared(size);
  if (auto failure =
          process().driver.copy_to_host(plan_.memory, plan_.buffer, size, staging_.get())) {
    log(LogLevel::kError, "%s", failure->reason.c_str());
    fail(kErrOther);
  }
}

void Operation::deliver(size_t size) {
  if (std::exchange(delivered_, true) || size == 0) return;
  counters.bytes_device_staged.add_shared(size);
  if (auto failure =
          process().driver.copy_to_device(plan_.memory, plan_.buffer, size, staging_.get())) {
    log(LogLevel::kError, "%s", failure->reason.c_str());
    fail(kErrOther);
  }
}

void Operation::prepare() {
  if (has_host_request_ || (plan_.route != Route::kForwarded && plan_.route != Route::kInvalid)) {
    return;
  }
  Arguments given = plan_.arguments;
  if (is_staged() && plan_.route == Route::kForwarded) {
    if (!allocate_staging()) return;
    given.data = staging_.get();
    given.count = plan_.buffer.size;
    given.type = host.byte;
  }
  note_host_result(init_host_request(given.mode, given.data, LargeCount{given.count}, given.type,
                                     given.rank, given.tag, given.comm, &host_request_));
  has_host_request_ = error_ == kSuccess;
}

// Readies the bytes. False if the operation is over already.
bool Operation::begin() {
  error_ = kSuccess;
  cancelled_ = false;
  delivered_ = false;
  transfer_.message_size = 0;
  transfer_.envelope = plan_.envelope;
  transfer_.peer = plan_.peer;
  if (plan_.route == Route::kUnsupported) {
    log(LogLevel::kError, "a datatype was made by a constructor that Pinion does not know");
    fail(kErrType);
  } else if (!is_staged()) {
    transfer_.buffer = plan_.buffer;
  } else if (plan_.route != Route::kNowhere && allocate_staging()) {
    if (!plan_.receives()) fill_staging();
    transfer_.buffer = Buffer::of(staging_.get(), plan_.buffer.size);
  }
  transfer_.finish();
  return error_ == kSuccess && plan_.route != Route::kNowhere;
}

void Operation::start() {
  if (plan_.route == Route::kCarried && plan_.arguments.mode == Mode::kBuffered) {
    return send_buffered();
  }
  if (!begin()) return;
  if (plan_.route == Route::kCarried) {
    const std::lock_guard guard(runtime->lock);
    if (plan_.receives()) return runtime->engine.receive(transfer_);
    return runtime->engine.send(transfer_, plan_.arguments.mode == Mode::kSynchronous);
  }
  prepare();
  if (error_ != kSuccess) return;
  plan_.count_forwarded();
  note_host_result(host.run<Call::Start>(&host_request_));
  with_host_ = error_ == kSuccess;
}

// The copy lives in the pool and not in the attached buffer, so that never runs out.
void Operation::send_buffered() {
  Plan plan = plan_;
  plan.arguments.mode = Mode::kStandard;
  Request& request = runtime->requests.create(std::move(plan));
  request.main->send_from_copy();
  request.start();
  fail(request.main->error_);
  runtime->requests.abandon(request);
  transfer_.finish();
}

void Operation::start_matched(transport::Message::Owner message) {
  if (!begin()) return;
  const std::lock_guard guard(runtime->lock);
  runtime->engine.receive(transfer_, std::move(message));
}

void Operation::start_matched(MessageHandle* forwarded_message) {
  if (!begin()) return;
  note_host_result(forward<Call::Imrecv>(staging_.get(), static_cast<LargeCount>(plan_.buffer.size),
                                         host.byte, forwarded_message, &host_request_));
  with_host_ = error_ == kSuccess;
}

bool Operation::test_host() {
  int flag = 0;
  host_status_ = {};
  note_host_result(host.run<Call::Test>(&host_request_, &flag, &host_status_));
  if (flag == 0 && error_ == kSuccess) return false;
  with_host_ = false;
  has_host_request_ = host_request_ != host.no_request;  // An error may have freed it.
  cancelled_ = host_status_.is_cancelled();
  transfer_.match({0, host_status_.source, host_status_.tag}, 0, host_status_.size());
  return true;
}

Outcome Operation::finish(Status* status) {
  if (plan_.route == Route::kNowhere) {
    set_status(status, kProcNull, kAnyTag, 0);
  } else if (!plan_.receives() || cancelled_) {
    set_status(status, kAnySource, kAnyTag, 0, cancelled_);
  } else {
    const bool carried = plan_.route == Route::kCarried;
    const size_t size = carried || is_staged() ? transfer_.accepted_size() : transfer_.message_size;
    if (size < transfer_.message_size && error_ == kSuccess) fail(kErrTruncate);
    if (plan_.memory.device) deliver(size);
    set_status(status, transfer_.envelope.source, transfer_.envelope.tag, size);
  }
  return {error_, raised_, plan_.arguments.comm,
          plan_.route == Route::kForwarded ? Outcome::kNoContext : plan_.envelope.context};
}

// As in the host MPIs, a send is never cancelled: it completes as usual.
void Operation::cancel() {
  if (with_host_) {
    host.run<Call::Cancel>(&host_request_);
  } else if (plan_.route == Route::kCarried && plan_.receives()) {
    const std::lock_guard guard(runtime->lock);
    if (transfer_.posted) cancelled_ = true;  // Before another thread can see it finished.
    runtime->engine.cancel(transfer_);
  }
}

int complete(Operation& operation, Status* status) {
  wait_until([&] { return operation.done(); });
  return operation.finish(status).raise();
}

}  // namespace pinion::mpi::PINION_ABI
