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
  if (has_host_request_ || plan_.buffered_here ||
      (plan_.route != Route::kForwarded && plan_.route != Route::kInvalid)) {
    return;
  }
  Arguments given = plan_.arguments;
  if (is_staged() && plan_.route == Route::kForwarded) {
    if (!allocate_staging()) return;
    given.data = staging_.get();
    given.count = plan_.buffer.size;
    given.type = host.byte;
  }
  outcome_.note_host(init_host_request(given.mode, given.data, LargeCount{given.count}, given.type,
                                       given.rank, given.tag, given.comm, &host_request_));
  has_host_request_ = !failed();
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
  outcome_.note_host(host.run<Call::Start>(&host_request_));
  with_host_ = !failed();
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
  if (!claim_room(claim)) return outcome_.fail(kErrBuffer);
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

void Operation::start_matched(transport::Message::Owner message) {
  if (!begin()) return;
  const std::lock_guard guard(runtime->lock);
  runtime->engine.receive(transfer_, std::move(message));
}

void Operation::start_matched(MessageHandle* forwarded_message) {
  if (!begin()) return;
  outcome_.note_host(forward<Call::Imrecv>(staging_.get(),
                                           static_cast<LargeCount>(plan_.buffer.size), host.byte,
                                           forwarded_message, &host_request_));
  with_host_ = !failed();
}

bool Operation::test_host() {
  int flag = 0;
  host_status_ = {};
  outcome_.note_host(host.run<Call::Test>(&host_request_, &flag, &host_status_));
  if (flag == 0 && !failed()) return false;
  with_host_ = false;
  has_host_request_ = host_request_ != host.no_request;  // An error may have freed it.
  transfer_.cancelled = host_status_.is_cancelled();
  transfer_.match({0, host_status_.source, host_status_.tag}, 0, host_status_.size());
  return true;
}

Outcome Operation::finish(Status* status) {
  if (plan_.route == Route::kNowhere) {
    set_status(status, kProcNull, kAnyTag, 0);
  } else if (!plan_.receives() || transfer_.cancelled) {
    set_status(status, kAnySource, kAnyTag, 0, transfer_.cancelled);
  } else {
    const bool hosts_count = plan_.route != Route::kCarried && !is_staged();
    const size_t size = hosts_count ? transfer_.message_size : transfer_.accepted_size();
    if (size < transfer_.message_size) outcome_.fail(kErrTruncate);
    if (plan_.granule > 1 && size % plan_.granule != 0) outcome_.fail(kErrType);
    if (delivers_late()) deliver(size);
    set_status(status, transfer_.envelope.source, transfer_.envelope.tag, size);
  }
  if (transfer_.failure) [[unlikely]]
    outcome_.note(*transfer_.failure);
  outcome_.comm = plan_.arguments.comm;
  if (plan_.route != Route::kForwarded) outcome_.context = plan_.envelope.context;
  return outcome_;
}

// As in the host MPIs, a send is never cancelled: it completes as usual.
void Operation::cancel() {
  if (with_host_) {
    host.run<Call::Cancel>(&host_request_);
  } else if (plan_.route == Route::kCarried && plan_.receives()) {
    const std::lock_guard guard(runtime->lock);
    runtime->engine.cancel(transfer_);
  }
}

int complete(Operation& operation, Status* status) {
  wait_until([&] { return operation.done(); });
  return operation.finish(status).raise();
}

}  // namespace pinion::mpi::PINION_ABI
