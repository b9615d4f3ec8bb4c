// Sends and receives: blocking, nonblocking and persistent, in every mode.

#include "interpose/mpi/p2p/plain.h"
#include "interpose/mpi/runtime/waiting.h"
#include "interpose/mpi/setup/implement.h"

namespace pinion::mpi::PINION_ABI {
namespace {

int perform(Call call, Plan&& plan, Status* status) {
  const bool is_standard_send = plan.arguments.mode == Mode::kStandard;
  Operation operation(std::move(plan));
  operation.attend();
  is_standard_send ? operation.start_without_waiting_long() : operation.start();
  return complete(call, operation, status);
}

// The general paths are functions of their own, so that the plain ones need few registers, and
// those are flattened: each store that a call takes queues behind the last message's cache miss.

template <Call call, Mode mode, class Count>
[[gnu::noinline]] int send_any(const void* data, Count count, Datatype type, int rank, int tag,
                               Comm comm) {
  Plan plan({mode, data, count, type, rank, tag, comm});
  if (!plan.is_native()) return perform(form_for<Count>(call), std::move(plan), status_ignore());
  plan.count_forwarded();
  return forward<call>(data, count, type, rank, tag, comm);
}

template <Call call, Mode mode, class Count>
[[gnu::flatten]] int send(const void* data, Count count, Datatype type, int rank, int tag,
                          Comm comm) {
  if (send_plain({mode, data, count, type, rank, tag, comm})) return kSuccess;
  return send_any<call, mode>(data, count, type, rank, tag, comm);
}

template <class Count>
[[gnu::noinline]] int receive_any(void* data, Count count, Datatype type, int rank, int tag,
                                  Comm comm, Status* status) {
  Plan plan({Mode::kReceive, data, count, type, rank, tag, comm});
  if (!plan.is_native()) return perform(form_for<Count>(Call::Recv), std::move(plan), status);
  return forward_receive<Call::Recv>(data, count, type, rank, tag, comm, status);
}

template <class Count>
int receive(void* data, Count count, Datatype type, int rank, int tag, Comm comm, Status* status) {
  PlainReceive plain;
  if (!receive_plain({Mode::kReceive, data, count, type, rank, tag, comm}, plain)) {
    return receive_any(data, count, type, rank, tag, comm, status);
  }
  wait_until([&] { return plain.done(); });
  return plain.finish(status).raise(form_for<Count>(Call::Recv));
}

template <Call call, Mode mode, class Count>
[[gnu::noinline]] int start_any(const void* data, Count count, Datatype type, int rank, int tag,
                                Comm comm, RequestHandle* handle) {
  Plan plan({mode, data, count, type, rank, tag, comm});
  if (plan.is_native() || handle == nullptr) {
    plan.count_forwarded();
    return forward<call>(data, count, type, rank, tag, comm, handle);
  }
  Request& request = runtime->requests.create(std::move(plan));
  request.start();
  return runtime->requests.hand_over(form_for<Count>(call), request, *handle);
}

template <Call call, Mode mode, class Count>
[[gnu::flatten]] int nonblocking(const void* data, Count count, Datatype type, int rank, int tag,
                                 Comm comm, RequestHandle* handle) {
  const Request* plain = handle ? start_plain({mode, data, count, type, rank, tag, comm}) : nullptr;
  if (plain == nullptr) return start_any<call, mode>(data, count, type, rank, tag, comm, handle);
  *handle = plain->handle;
  return kSuccess;
}

template <Call call, Mode mode, class Count>
int persistent(const void* data, Count count, Datatype type, int rank, int tag, Comm comm,
               RequestHandle* handle) {
  Plan plan({mode, data, count, type, rank, tag, comm});
  if (plan.is_native() || handle == nullptr) {
    return forward<call>(data, count, type, rank, tag, comm, handle);
  }
  Request& request = runtime->requests.create(std::move(plan));
  request.main->prepare();
  request.persistent = !request.main->failed();
  return runtime->requests.hand_over(form_for<Count>(call), request, *handle);
}

template <Mode mode, Call nonblocking_call, Call persistent_call>
void set_requests(CallTable& table) {
  set<nonblocking_call>(table, nonblocking<nonblocking_call, mode, int>,
                        nonblocking<nonblocking_call, mode, LargeCount>);
  set<persistent_call>(table, persistent<persistent_call, mode, int>,
                       persistent<persistent_call, mode, LargeCount>);
}

template <Mode mode, Call blocking_call, Call nonblocking_call, Call persistent_call>
void set_sends(CallTable& table) {
  set<blocking_call>(table, send<blocking_call, mode, int>, send<blocking_call, mode, LargeCount>);
  set_requests<mode, nonblocking_call, persistent_call>(table);
}

}  // namespace

void implement_send_receive(CallTable& table) {
  set_sends<Mode::kStandard, Call::Send, Call::Isend, Call::Send_init>(table);
  set_sends<Mode::kSynchronous, Call::Ssend, Call::Issend, Call::Ssend_init>(table);
  set_sends<Mode::kBuffered, Call::Bsend, Call::Ibsend, Call::Bsend_init>(table);
  set_sends<Mode::kReady, Call::Rsend, Call::Irsend, Call::Rsend_init>(table);
  set<Call::Recv>(table, receive<int>, receive<LargeCount>);
  set_requests<Mode::kReceive, Call::Irecv, Call::Recv_init>(table);
}

}  // namespace pinion::mpi::PINION_ABI
