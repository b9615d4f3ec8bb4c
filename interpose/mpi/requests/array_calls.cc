// The wait and test calls that take an array of requests.

#include "interpose/mpi/requests/request_array.h"
#include "interpose/mpi/requests/single_calls.h"
#include "interpose/mpi/runtime/native_progress.h"
#include "interpose/mpi/setup/implement.h"

namespace pinion::mpi::PINION_ABI {
namespace {

using Effect = RequestArray::Effect;

// Whether the native MPI may have the whole call. A bad count is the native MPI's to report.
template <Call call>
bool is_native(const RequestArray& array, int count) {
  return native.has(call) && !array.has_own() &&
         (count <= 0 || !runtime || !runtime->must_keep_waits());
}

int raise_null_argument(Call call) { return raise_error(call, native.world, kErrArg); }

// The calls that complete "some" requests report all that have arrived, as the native MPIs do.
void take_arrivals(int count) {
  if (runtime && count > 1) runtime->catch_up();
}

int wait_all(int count, RequestHandle* handles, Status* statuses) {
  RequestArray array(count, handles, Effect::kRetire);
  if (is_native<Call::Waitall>(array, count)) {
    return native.run<Call::Waitall>(count, handles, statuses);
  }
  array.attend();
  if (has_progress_hook()) array.wait_for_native(statuses);
  wait_until([&] { return array.try_each_of_native(statuses) && array.try_all(statuses); });
  return array.result(Call::Waitall, true);
}

// A loop of MPI_Waitany mostly finds a small message done already, which needs no RequestArray.
Request* find_done(int count, const RequestHandle* handles, int* index) {
  if (runtime == nullptr || handles == nullptr || index == nullptr) return nullptr;
  const std::lock_guard guard(runtime->lock);
  for (int i = 0; i < count; ++i) {
    Request* request =
        handles[i] == native.no_request ? nullptr : runtime->requests.find(handles[i]);
    if (request == nullptr || request->kind > Request::Kind::kPlain || !request->done()) continue;
    *index = i;
    return request;
  }
  return nullptr;
}

int wait_any(int count, RequestHandle* handles, int* index, Status* status) {
  if (Request* done = find_done(count, handles, index)) {
    after_wait();
    return runtime->requests.retire(*done, handles[*index], status).raise(Call::Waitany);
  }
  RequestArray array(count, handles, Effect::kRetire);
  if (is_native<Call::Waitany>(array, count)) {
    return native.run<Call::Waitany>(count, handles, index, status);
  }
  if (!index) return raise_null_argument(Call::Waitany);
  wait_until([&] { return array.try_any(*index, status); });
  return array.result(Call::Waitany, false);
}

int wait_some(int count, RequestHandle* handles, int* completed, int* indices, Status* statuses) {
  RequestArray array(count, handles, Effect::kRetire);
  if (is_native<Call::Waitsome>(array, count)) {
    return native.run<Call::Waitsome>(count, handles, completed, indices, statuses);
  }
  if (!completed || !indices) return raise_null_argument(Call::Waitsome);
  take_arrivals(count);
  wait_until([&] { return array.try_some(*completed, indices, statuses); });
  return array.result(Call::Waitsome, true);
}

template <Call call, Effect effect>
int test_all(int count, RequestHandle* handles, int* flag, Status* statuses) {
  RequestArray array(count, handles, effect);
  if (is_native<call>(array, count)) {
    return native.run<call>(count, handles, flag, statuses);
  }
  if (!flag) return raise_null_argument(call);
  *flag = poll_for([&] { return array.try_all(statuses); });
  return array.result(call, true);
}

template <Call call, Effect effect>
[[gnu::noinline]] int test_any(int count, RequestHandle* handles, int* index, int* flag,
                               Status* status) {
  RequestArray array(count, handles, effect);
  if (is_native<call>(array, count)) {
    return native.run<call>(count, handles, index, flag, status);
  }
  if (!index || !flag) return raise_null_argument(call);
  *flag = poll_for([&] { return array.try_any(*index, status); });
  return array.result(call, false);
}

// Programs poll between small steps of work, often on one request: that needs no RequestArray.
int test_any_or_only(int count, RequestHandle* handles, int* index, int* flag, Status* status) {
  Request* only = count == 1 && index && flag ? find_own(handles) : nullptr;
  if (only == nullptr) {
    return test_any<Call::Testany, Effect::kRetire>(count, handles, index, flag, status);
  }
  *index = kUndefined;
  if (!look_at(*only, flag, status)) return kSuccess;
  *index = 0;
  return runtime->requests.retire(*only, *handles, status).raise(Call::Testany);
}

template <Call call, Effect effect>
int test_some(int count, RequestHandle* handles, int* completed, int* indices, Status* statuses) {
  RequestArray array(count, handles, effect);
  if (is_native<call>(array, count)) {
    return native.run<call>(count, handles, completed, indices, statuses);
  }
  if (!completed || !indices) return raise_null_argument(call);
  take_arrivals(count);
  poll_for([&] { return array.try_some(*completed, indices, statuses); });
  return array.result(call, true);
}

}  // namespace

void implement_request_arrays(CallTable& table) {
  set<Call::Waitall>(table, wait_all);
  set<Call::Waitany>(table, wait_any);
  set<Call::Waitsome>(table, wait_some);
  set<Call::Testall>(table, test_all<Call::Testall, Effect::kRetire>);
  set<Call::Testany>(table, test_any_or_only);
  set<Call::Testsome>(table, test_some<Call::Testsome, Effect::kRetire>);
  set<Call::Request_get_status_all>(table, test_all<Call::Request_get_status_all, Effect::kReport>);
  set<Call::Request_get_status_any>(table, test_any<Call::Request_get_status_any, Effect::kReport>);
  set<Call::Request_get_status_some>(table,
                                     test_some<Call::Request_get_status_some, Effect::kReport>);
}

}  // namespace pinion::mpi::PINION_ABI
