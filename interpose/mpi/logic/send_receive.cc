// Sends and receives: blocking, nonblocking and persistent, in every mode.

#include "interpose/mpi/logic/implement.h"
#include "interpose/mpi/logic/waiting.h"

namespace pinion::mpi::PINION_ABI {
namespace {

// A small message from host memory needs no operation to track it.
bool sent_at_once(const Plan& plan) {
  if (plan.route != Route::kCarried || plan.memory.device ||
      plan.arguments.mode == Mode::kSynchronous) {
    return false;
  }
  const std::lock_guard guard(runtime->lock);
  return runtime->engine.try_send(plan.peer, plan.envelope, plan.buffer);
}

int perform(Plan&& plan, Status* status) {
  Operation operation(std::move(plan));
  operation.attend();
  operation.start();
  return complete(operation, status);
}

template <Call call, Mode mode, class Count>
int send(const void* data, Count count, Datatype type, int rank, int tag, Comm comm) {
  Plan plan({mode, data, count, type, rank, tag, comm});
  if (sent_at_once(plan)) return kSuccess;
  if (!plan.is_hosts()) return perform(std::move(plan), status_ignore());
  plan.count_forwarded();
  return forward<call>(data, count, type, rank, tag, comm);
}

template <class Count>
int receive(void* data, Count count, Datatype type, int rank, int tag, Comm comm, Status* status) {
  Plan plan({Mode::kReceive, data, count, type, rank, tag, comm});
  if (!plan.is_hosts()) return perform(std::move(plan), status);
  return forward_receive<Call::Recv>(data, count, type, rank, tag, comm, status);
}

template <Call call, Mode mode, class Count>
int nonblocking(const void* data, Count count, Datatype type, int rank, int tag, Comm comm,
                RequestHandle* handle) {
  Plan plan({mode, data, count, type, rank, tag, comm});
  if (plan.is_hosts() || handle == nullptr) {
    plan.count_forwarded();
    return forward<call>(data, count, type, rank, tag, comm, handle);
  }
  Request& request = runtime->requests.create(std::move(plan));
  request.start();
  return runtime->requests.hand_over(request, *handle);
}

template <Call call, Mode mode, class Count>
int persistent(const void* data, Count count, Datatype type, int rank, int tag, Comm comm,
               RequestHandle* handle) {
  Plan plan({mode, data, count, type, rank, tag, comm});
  if (plan.is_hosts() || handle == nullptr) {
    return forward<call>(data, count, type, rank, tag, comm, handle);
  }
  Request& request = runtime->requests.create(std::move(plan));
  request.main->prepare();
  request.persistent = !request.main->failed();
  return runtime->requests.hand_over(request, *handle);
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
