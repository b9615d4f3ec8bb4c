// The calls that act on one request at a time.

#include "interpose/mpi/abi/implement.h"
#include "interpose/mpi/requests/wait.h"

namespace pinion::mpi::PINION_ABI {
namespace {

void note_native_start() {
  if (runtime && runtime->has_native_routes) note_native_message();
}

template <Call call>
int start(RequestHandle* handle) {
  Request* request = find_own(handle);
  if (request == nullptr) {
    note_native_start();
    return native.run<Call::Start>(handle);
  }
  if (request->lifetime != Request::Lifetime::kPersistent || request->active) {
    return raise_error(call, native.world, kErrRequest);
  }
  request->start();
  return kSuccess;
}

int start_all(int count, RequestHandle* handles) {
  bool any_own = false;
  for (int i = 0; handles && i < count && !any_own; ++i) any_own = find_own(&handles[i]) != nullptr;
  if (!any_own) {
    note_native_start();
    return native.run<Call::Startall>(count, handles);
  }
  int error = kSuccess;
  for (int i = 0; i < count && error == kSuccess; ++i) error = start<Call::Startall>(&handles[i]);
  return error;
}

// The limit is for a receive that the native MPI is filling from a rank that has left MPI.
void decide_contests() {
  const Clock::time_point deadline = Clock::now() + std::chrono::milliseconds(100);
  do {
    serve_undecided_receives();
  } while (runtime->has_contests() && Clock::now() < deadline);
}

int cancel(RequestHandle* handle) {
  Request* request = find_own(handle);
  if (request == nullptr) return native.run<Call::Cancel>(handle);
  // A message that is held for a shared receive may be this one's, and its sender may know that.
  if (request->receives() && has_undecided_receives()) decide_contests();
  if (request->active) request->cancel();
  return kSuccess;
}

int request_free(RequestHandle* handle) {
  Request* request = find_own(handle);
  if (request == nullptr) return native.run<Call::Request_free>(handle);
  *handle = native.no_request;
  requests->abandon(*request);
  return kSuccess;
}

int wait_for_native(RequestHandle* handle, Status* status) {
  if (!must_poll_native_requests()) return native.run<Call::Wait>(handle, status);
  int error = kSuccess;
  wait_until([&] {
    int done = 0;
    error = native.ask<Call::Test>(handle, &done, status);
    return done != 0 || error != kSuccess;
  });
  return error;
}

int wait(RequestHandle* handle, Status* status) {
  Request* request = find_own(handle);
  if (request == nullptr) return wait_for_native(handle, status);
  if (!request->active) {
    set_empty(status);
    return kSuccess;
  }
  request->attend();
  wait_until([&] { return request->done(); });
  return requests->retire(*request, *handle, status).raise(Call::Wait);
}

int test(RequestHandle* handle, int* flag, Status* status) {
  Request* request = find_own(handle);
  if (request == nullptr || flag == nullptr) {
    return after_native_receive(native.run<Call::Test>(handle, flag, status));
  }
  if (!test_own(*request, flag, status)) return kSuccess;
  return requests->retire(*request, *handle, status).raise(Call::Test);
}

int get_status(RequestHandle handle, int* flag, Status* status) {
  Request* request = find_own(&handle);
  if (request == nullptr || flag == nullptr) {
    return native.run<Call::Request_get_status>(handle, flag, status);
  }
  if (test_own(*request, flag, status)) request->finish(status);  // The wait raises any error.
  return kSuccess;
}

// MPIX_Request_is_complete is meant for the native MPI's callbacks, so it advances nothing.
int is_complete(RequestHandle handle) {
  Request* request = find_own(&handle);
  if (request == nullptr && native.has(Call::X_Request_is_complete)) {
    return native.ask<Call::X_Request_is_complete>(handle);
  }
  int flag = 0;
  if (request == nullptr) {
    native.ask<Call::Request_get_status>(handle, &flag, status_ignore());
    return flag;
  }
  if (!request->active) return 1;
  if (!request->done()) return 0;
  request->finish(status_ignore());
  return 1;
}

}  // namespace

void implement_single_requests(CallTable& table) {
  set<Call::Start>(table, start<Call::Start>);
  set<Call::Startall>(table, start_all);
  set<Call::Cancel>(table, cancel);
  set<Call::Request_free>(table, request_free);
  set<Call::Wait>(table, wait);
  set<Call::Test>(table, test);
  set<Call::Request_get_status>(table, get_status);
  set<Call::X_Request_is_complete>(table, is_complete);
}

}  // namespace pinion::mpi::PINION_ABI
