#include "interpose/mpi/p2p/operation.h"

#include <mutex>

#include "interpose/mpi/runtime/waiting.h"
#include "interpose/process.h"

namespace pinion::mpi::PINION_ABI {
namespace {

template <class... Message>
int init_native_request(Mode mode, Message... message) {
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

bool Operation::allocate_staging() {
  if (!staging_) staging_ = allocate_block(plan_.buffer.size);
  if (!staging_) outcome_.fail(kErrNoMem);
  return staging_ != nullptr;
}

void Operation::fill_staging() {
  const size_t size = plan_.buffer.size;
  if (!plan_.memory.device) return plan_.buffer.pack(0, size, staging_.get());
  outcome_.note(runtime->devices.gpu().pack(plan_.memory, plan_.buffer, 0, size,
                                            cuda::Packed::on_host(staging_.get())));
}

void Operation::deliver(size_t size) {
  if (std::exchange(delivered_, true)) return;
  outcome_.note(runtime->devices.gpu().unpack(plan_.memory, plan_.buffer, 0, size,
                                              cuda::Packed::on_host(staging_.get())));
}

void Operation::prepare() {
  if (has_native_request_ || plan_.buffered_here ||
      (plan_.route != Route::kForwarded && plan_.route != Route::kInvalid)) {
    return;
  }
  Arguments given = plan_.arguments;
  if (is_staged() && plan_.route == Route::kForwarded) {
    if (!allocate_staging()) return;
    given.data = staging_.get();
    given.count = plan_.buffer.size;
    given.type = native.byte;
  }
  outcome_.note_native(init_native_request(given.mode, given.data, LargeCount{given.count},
                                           given.type, given.rank, given.tag, given.comm,
                                           &native_request_));
  has_native_request_ = !failed();
}

// Readies the bytes. False if the operation is over already.
bool Operation::begin() {
  outcome_.reset();
  transfer_.failure.reset();
  transfer_.cancelled = false;
  delivered_ = false;
  transfer_.message_size = 0;
  transfer_.envelope = plan_.envelope;
  transfer_.peer = plan_.peer;
  transfer_.may_be_spooled = plan_.arguments.mode == Mode::kStandard && !claim_;
  if (plan_.route == Route::kUnsupported) {
    log(LogLevel::kError, "a datatype was made by a constructor that Pinion does not know");
    outcome_.fail(kErrType);
  } else if (!is_staged()) {
    transfer_.buffer = plan_.buffer;
    transfer_.memory = plan_.memory;
  } else if (plan_.route != Route::kNowhere && allocate_staging()) {
    if (!plan_.receives()) fill_staging();
    transfer_.buffer = Buffer::of(staging_.get(), plan_.buffer.size);
  }
  transfer_.finish();
  return !failed() && plan_.route != Route::kNowhere;
}

void Operation::start() {
  if (plan_.buffered_here) return send_buffered();
  if (!begin()) return;
  if (plan_.route == Route::kCarried) {
    const std::lock_guard guard(runtime->lock);
    if (plan_.receives()) return runtime->engine.receive(transfer_);
    return runtime->engine.send(transfer_, plan_.arguments.mode == Mode::kSynchronous);
  }
  prepare();
  if (failed()) return;
  plan_.count_forwarded();
  outcome_.note_native(native.run<Call::Start>(&native_request_));
  with_native_ = !failed();
}

void Operation::attend_now() {
  if (plan_.route != Route::kCarried || plan_.receives() || transfer_.done()) return;
  const std::lock_guard guard(runtime->lock);
  runtime->engine.attend(transfer_);
}

void Operation::send_buffered() {
  outcome_.reset();
  transfer_.finish();
  AttachedBuffer::Claim claim;
  claim_room(claim) ? send_copy(std::move(claim)) : outcome_.fail(kErrBuffer);
}

// The copy goes by a request of its own, which nobody waits for.
void Operation::send_copy(AttachedBuffer::Claim claim) {
  Plan plan = plan_;
  plan.arguments.mode = Mode::kStandard;
  plan.buffered_here = false;
  Request& request = runtime->requests.create(std::move(plan));
  request.main->claim_ = std::move(claim);
  request.main->send_from_copy();
  request.start();
  outcome_ = request.main->outcome_;
  runtime->requests.abandon(request);
}

// A receiver that is in MPI takes the message or spools it, and so does the progress thread of one
// that has receives posted.
bool Operation::is_receiver_away() const {
  const transport::Presence* receiver = runtime->fabric.presence_of(plan_.peer);
  if (receiver == nullptr) return false;
  constexpr size_t kBytesPerNanosecond = 64;  // The patience is a small part of the copy's time.
  const auto patience = std::chrono::microseconds(5) +
                        std::chrono::nanoseconds(plan_.buffer.size / kBytesPerNanosecond);
  const auto is_in_mpi = [receiver] {
    return receiver->has(transport::Presence::kReceives) || receiver->is_attended() ||
           receiver->is_in_native();
  };
  for (const Clock::time_point deadline = Clock::now() + patience; !is_in_mpi(); runtime->poll()) {
    if (plan_.peer == runtime->rank || Clock::now() > deadline) return true;
  }
  return false;
}

void Operation::start_without_waiting_long() {
  const size_t size = plan_.buffer.size;
  if (plan_.route != Route::kCarried || plan_.memory.device ||
      size > runtime->native_settings.buffering.while_away ||
      size <= runtime->engine.eager_limit(plan_.peer) || !is_receiver_away()) {
    return start();
  }
  runtime->requests.reap();
  std::unique_lock guard(runtime->lock);
  AttachedBuffer::Claim claim = runtime->attached_buffers.for_absent_receivers.claim(size);
  guard.unlock();
  if (!claim) return start();
  transfer_.finish();
  send_copy(std::move(claim));
  if (outcome_.error == kErrNoMem) start();
}

// The program may know that an earlier message has been received before word of that is here.
bool Operation::claim_room(AttachedBuffer::Claim& claim) {
  constexpr auto kPatience = std::chrono::seconds(2);
  if (plan_.buffer.size <= AttachedBuffer::kLargestUncounted) return true;
  const Clock::time_point deadline = Clock::now() + kPatience;
  bool fits = false;
  wait_until([&] {
    runtime->requests.reap();
    const std::lock_guard guard(runtime->lock);
    AttachedBuffer* buffer = runtime->attached_buffers.serving(plan_.arguments.comm);
    fits = buffer && (buffer->is_automatic() || (claim = buffer->claim(plan_.buffer.size)));
    return fits || !buffer || buffer->claims.empty() || Clock::now() > deadline;
  });
  return fits;
}

void Operation::start_matched(transport::UnexpectedMessage::Owner message) {
  if (!begin()) return;
  const std::lock_guard guard(runtime->lock);
  runtime->engine.receive(transfer_, std::move(message));
}

void Operation::start_matched(MessageHandle* forwarded_message) {
  if (!begin()) return;
  outcome_.note_native(forward<Call::Imrecv>(staging_.get(),
                                             static_cast<LargeCount>(plan_.buffer.size),
                                             native.byte, forwarded_message, &native_request_));
  with_native_ = !failed();
}

bool Operation::test_native() {
  int flag = 0;
  native_status_ = {};
  outcome_.note_native(native.ask<Call::Test>(&native_request_, &flag, &native_status_));
  if (flag == 0 && !failed()) return false;
  with_native_ = false;
  has_native_request_ = native_request_ != native.no_request;  // An error may have freed it.
  transfer_.cancelled = native_status_.is_cancelled();
  transfer_.match({0, native_status_.source, native_status_.tag}, 0, native_status_.size());
  return true;
}

Outcome Operation::finish(Status* status) {
  if (plan_.route == Route::kNowhere) {
    set_status(status, kProcNull, kAnyTag, 0);
  } else if (!plan_.receives() || transfer_.cancelled) {
    set_status(status, kAnySource, kAnyTag, 0, transfer_.cancelled);
  } else {
    const bool native_count = plan_.route != Route::kCarried && !is_staged();
    const size_t size = native_count ? transfer_.message_size : transfer_.accepted_size();
    if (size < transfer_.message_size) outcome_.fail(kErrTruncate);
    if (delivers_late()) deliver(size);
    set_status(status, transfer_.envelope.source, transfer_.envelope.tag, size);
  }
  if (transfer_.failure) [[unlikely]]
    outcome_.note(*transfer_.failure);
  outcome_.comm = plan_.arguments.comm;
  if (plan_.route != Route::kForwarded) outcome_.context = plan_.envelope.context;
  if (failed()) outcome_.message = facts();
  return outcome_;
}

MessageFacts Operation::facts() const {
  using Role = MessageFacts::Role;
  const Arguments& given = plan_.arguments;
  if (!plan_.receives()) return {Role::kSend, given.rank, given.tag, plan_.buffer.size};
  if (transfer_.message_size > 0) return MessageFacts::of_receive(transfer_);
  return {Role::kReceive, given.rank, given.tag, 0, plan_.buffer.size};
}

// As in the native MPIs, a send is never cancelled: it completes as usual.
void Operation::cancel() {
  if (with_native_) {
    native.run<Call::Cancel>(&native_request_);
  } else if (plan_.route == Route::kCarried && plan_.receives()) {
    const std::lock_guard guard(runtime->lock);
    runtime->engine.cancel(transfer_);
  }
}

int complete(Call call, Operation& operation, Status* status) {
  wait_until([&] { return operation.done(); });
  return operation.finish(status).raise(call);
}

}  // namespace pinion::mpi::PINION_ABI
