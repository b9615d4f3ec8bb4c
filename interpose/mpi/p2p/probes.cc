// Probes, matched probes, and the receives of matched messages.

#include "interpose/mpi/runtime/waiting.h"
#include "interpose/mpi/setup/implement.h"

namespace pinion::mpi::PINION_ABI {
namespace {

class Probe {
 public:
  // With a `handle` to fill, it also takes the message.
  Probe(int source, int tag, Comm comm, MessageHandle* handle, Status* status)
      : outcome_{.comm = comm, .message = {MessageFacts::Role::kProbe, source, tag}},
        handle_(handle),
        status_(status) {
    if (runtime == nullptr) return;
    const std::lock_guard guard(runtime->lock);
    const Communicator* communicator = runtime->communicators.find_carried(comm);
    if (communicator == nullptr) {
      note_native_in_use();
      return;
    }
    wanted_ = communicator->from(source, tag);
  }

  bool is_native() const { return !wanted_; }

  int wait() {
    wait_until([this] { return look(); });
    return outcome_.raise(handle_ ? Call::Mprobe : Call::Probe);
  }

  int test(int& flag) {
    if (handle_) *handle_ = native.no_message;
    flag = poll_for([this] { return look(); }) && outcome_.error == kSuccess;
    return outcome_.raise(handle_ ? Call::Improbe : Call::Iprobe);
  }

 private:
  // True if there is a message, or an error.
  bool look() {
    // NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): a carried probe has a runtime.
    std::unique_lock guard(runtime->lock);
    transport::UnexpectedMessage* message = runtime->engine.probe(wanted_->envelope);
    if (message == nullptr) {
      const Failure* loss = runtime->engine.await(wanted_->peer, wanted_->envelope.context);
      guard.unlock();
      if (loss) outcome_.note(*loss);
      return loss != nullptr;
    }
    set_status(status_, message->envelope.source, message->envelope.tag, message->size);
    if (handle_ == nullptr) return true;
    transport::UnexpectedMessage::Owner taken = runtime->engine.take(*message);
    guard.unlock();
    *handle_ = runtime->matched_messages.add(outcome_.comm, std::move(taken));
    return true;
  }

  std::optional<Address> wanted_;
  Outcome outcome_;
  MessageHandle* handle_;
  Status* status_;
};

int probe(int source, int tag, Comm comm, Status* status) {
  Probe own(source, tag, comm, nullptr, status);
  return own.is_native() ? native.run<Call::Probe>(source, tag, comm, status) : own.wait();
}

int iprobe(int source, int tag, Comm comm, int* flag, Status* status) {
  Probe own(source, tag, comm, nullptr, status);
  if (own.is_native() || !flag) return native.run<Call::Iprobe>(source, tag, comm, flag, status);
  return own.test(*flag);
}

int mprobe(int source, int tag, Comm comm, MessageHandle* handle, Status* status) {
  Probe own(source, tag, comm, handle, status);
  if (own.is_native() || !handle)
    return native.run<Call::Mprobe>(source, tag, comm, handle, status);
  return own.wait();
}

int improbe(int source, int tag, Comm comm, int* flag, MessageHandle* handle, Status* status) {
  Probe own(source, tag, comm, handle, status);
  if (own.is_native() || !flag || !handle) {
    return native.run<Call::Improbe>(source, tag, comm, flag, handle, status);
  }
  return own.test(*flag);
}

void start_matched(Operation& operation, MessageHandle* handle, bool carried) {
  if (carried) return operation.start_matched(runtime->matched_messages.take(*handle));
  operation.start_matched(handle);
}

// `Result` is a Status for MPI_Mrecv and a RequestHandle for MPI_Imrecv.
template <Call call, class Count, class Result>
int receive_matched(void* data, Count count, Datatype type, MessageHandle* handle, Result* result) {
  if (runtime == nullptr || handle == nullptr) {
    return forward<call>(data, count, type, handle, result);
  }
  const auto origin = runtime->matched_messages.origin_of(*handle);
  Plan plan({Mode::kReceive, data, count, type, kAnySource, kAnyTag,
             origin ? origin->comm : native.world},
            origin ? Route::kCarried : Route::kForwarded, origin ? origin->context : 0);
  // The message keeps its handle, which the native MPI must not consume.
  constexpr Call kGiven = form_for<Count>(call);
  if (origin && plan.route != Route::kCarried) {
    return Outcome{count < 0 ? kErrCount : kErrType, false, origin->comm, origin->context}.raise(
        kGiven);
  }
  if (call == Call::Imrecv && result == nullptr && !plan.is_native()) {
    return raise_error(kGiven, native.world, kErrArg);
  }
  if (plan.is_native()) return forward_receive<call>(data, count, type, handle, result);

  if constexpr (call == Call::Mrecv) {
    Operation operation(std::move(plan));
    start_matched(operation, handle, origin.has_value());
    return complete(kGiven, operation, result);
  } else {
    Request& request = runtime->requests.create(std::move(plan));
    request.active = true;
    start_matched(*request.main, handle, origin.has_value());
    return runtime->requests.hand_over(kGiven, request, *result);
  }
}

}  // namespace

void implement_probes(CallTable& table) {
  set<Call::Probe>(table, probe);
  set<Call::Iprobe>(table, iprobe);
  set<Call::Mprobe>(table, mprobe);
  set<Call::Improbe>(table, improbe);
  set<Call::Mrecv>(table, receive_matched<Call::Mrecv, int, Status>,
                   receive_matched<Call::Mrecv, LargeCount, Status>);
  set<Call::Imrecv>(table, receive_matched<Call::Imrecv, int, RequestHandle>,
                    receive_matched<Call::Imrecv, LargeCount, RequestHandle>);
}

}  // namespace pinion::mpi::PINION_ABI
