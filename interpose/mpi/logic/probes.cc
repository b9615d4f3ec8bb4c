// Probes, matched probes, and the receives of matched messages.

#include "interpose/mpi/logic/implement.h"
#include "interpose/mpi/logic/waiting.h"

namespace pinion::mpi::PINION_ABI {
namespace {

using transport::Envelope;

// Nothing if the probe is the host's.
std::optional<Envelope> carried_probe(int source, int tag, Comm comm) {
  if (runtime == nullptr) return std::nullopt;
  const std::lock_guard guard(runtime->lock);
  const Communicator* communicator = runtime->communicators.find_carried(comm);
  return communicator ? wanted_envelope(*communicator, source, tag) : std::nullopt;
}

// Looks for a message once. With a `handle` to fill, it also takes the message.
bool look(const Envelope& wanted, Comm comm, MessageHandle* handle, Status* status) {
  transport::Message::Owner taken;
  {
    const std::lock_guard guard(runtime->lock);
    transport::Message* message = runtime->engine.probe(wanted);
    if (message == nullptr) return false;
    set_status(status, message->envelope.source, message->envelope.tag, message->size);
    if (handle) taken = runtime->engine.take(*message);
  }
  if (handle) *handle = runtime->matched_messages.add(comm, std::move(taken));
  return true;
}

int probe(int source, int tag, Comm comm, Status* status) {
  const auto wanted = carried_probe(source, tag, comm);
  if (!wanted) return host.run<Call::Probe>(source, tag, comm, status);
  wait_until([&] { return look(*wanted, comm, nullptr, status); });
  return kSuccess;
}

int iprobe(int source, int tag, Comm comm, int* flag, Status* status) {
  const auto wanted = carried_probe(source, tag, comm);
  if (!wanted || !flag) return host.run<Call::Iprobe>(source, tag, comm, flag, status);
  *flag = poll_for([&] { return look(*wanted, comm, nullptr, status); });
  return kSuccess;
}

int mprobe(int source, int tag, Comm comm, MessageHandle* handle, Status* status) {
  const auto wanted = carried_probe(source, tag, comm);
  if (!wanted || !handle) return host.run<Call::Mprobe>(source, tag, comm, handle, status);
  wait_until([&] { return look(*wanted, comm, handle, status); });
  return kSuccess;
}

int improbe(int source, int tag, Comm comm, int* flag, MessageHandle* handle, Status* status) {
  const auto wanted = carried_probe(source, tag, comm);
  if (!wanted || !flag || !handle) {
    return host.run<Call::Improbe>(source, tag, comm, flag, handle, status);
  }
  *handle = host.no_message;
  *flag = poll_for([&] { return look(*wanted, comm, handle, status); });
  return kSuccess;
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
  Plan plan(
      {Mode::kReceive, data, count, type, kAnySource, kAnyTag, origin ? origin->comm : host.world},
      origin ? Route::kCarried : Route::kForwarded, origin ? origin->context : 0);
  if (origin && plan.route == Route::kInvalid) {  // The host must not consume Pinion's handle.
    return Outcome{count < 0 ? kErrCount : kErrType, false, origin->comm, origin->context}.raise();
  }
  if (plan.is_hosts()) return forward_receive<call>(data, count, type, handle, result);

  if constexpr (call == Call::Mrecv) {
    Operation operation(std::move(plan));
    start_matched(operation, handle, origin.has_value());
    return complete(operation, result);
  } else {
    Request& request = runtime->requests.create(std::move(plan));
    request.active = true;
    start_matched(*request.main, handle, origin.has_value());
    return runtime->requests.hand_over(request, *result);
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
