// The wait and test calls that take an array of requests.

#include "interpose/mpi/abi/implement.h"
#include "interpose/mpi/requests/request_array.h"
#include "interpose/mpi/runtime/native_progress.h"

namespace pinion::mpi::PINION_ABI {
namespace {

using Purpose = RequestArray::Purpose;

int raise_null_argument(Call call) { return raise_error(call, native.world, kErrArg); }

// The calls that complete "some" requests report all that have arrived, as the native MPIs do.
void take_arrivals(int count) {
  if (runtime && count > 1) runtime->catch_up(count);
}

int wait_all(int count, RequestHandle* handles, Status* statuses) {
  RequestArray array(count, handles, Purpose::kWait);
  if (array.leave_to_native(Call::Waitall)) {
    return native.run<Call::Waitall>(count, handles, statuses);
  }
  array.begin_wait_for_all(has_progress_hook() && !has_undecided_receives(), statuses);
  wait_until([&] { return array.try_all(statuses); });
  array.complete_all(statuses);
  return array.result(Call::Waitall, true);
}

// The first request of Pinion's that is done, or null. `index` gets its place.
Request* find_done(std::span<const RequestHandle> handles, int& index) {
  const EngineGuard guard;
  for (size_t i = 0; i < handles.size(); ++i) {
    Request* request = handles[i] == native.no_request ? nullptr : requests->find(handles[i]);
    if (request == nullptr || request->task || !request->active || !request->done()) continue;
    index = i;
    return request;
  }
  return nullptr;
}

// The requests of a long array tend to complete in their order. So this watches only the first few
// that are left, until something else happens or a walk would have been as quick.
Request* await_first_few(std::span<const RequestHandle> handles, int& index) {
  constexpr size_t kFew = 16;
  constexpr size_t kRequestsPerPoll = 8;
  const auto is_left = [](RequestHandle handle) { return handle != native.no_request; };
  const size_t first = std::ranges::find_if(handles, is_left) - handles.begin();
  const auto few = handles.subspan(first, std::min(kFew, handles.size() - first));
  if (few.empty() || find_own(few.data()) == nullptr) return nullptr;
  Request* done = find_done(few, index);
  for (size_t polls = (handles.size() - first) / kRequestsPerPoll; !done && polls > 0; --polls) {
    if (!runtime->poll()) continue;
    done = find_done(few, index);
    break;
  }
  if (done) index += first;
  return done;
}

// A loop of MPI_Waitany mostly finds a small message done already, which needs no RequestArray.
int wait_any(int count, RequestHandle* handles, int* index, Status* status) {
  if (runtime && handles && index && count > 0) {
    const std::span<const RequestHandle> all(handles, count);
    Request* done = all.size() > kLongestShortWalk ? await_first_few(all, *index) : nullptr;
    if (done == nullptr) done = find_done(all, *index);
    if (done) {
      after_completion();
      return requests->retire(*done, handles[*index], status).raise(Call::Waitany);
    }
  }
  RequestArray array(count, handles, Purpose::kWait);
  if (array.leave_to_native(Call::Waitany)) {
    return native.run<Call::Waitany>(count, handles, index, status);
  }
  if (!index) return raise_null_argument(Call::Waitany);
  wait_until([&] { return array.try_any(*index, status); });
  return array.result(Call::Waitany, false);
}

int wait_some(int count, RequestHandle* handles, int* completed, int* indices, Status* statuses) {
  RequestArray array(count, handles, Purpose::kWait);
  if (array.leave_to_native(Call::Waitsome)) {
    return native.run<Call::Waitsome>(count, handles, completed, indices, statuses);
  }
  if (!completed || !indices) return raise_null_argument(Call::Waitsome);
  take_arrivals(count);
  wait_until([&] { return array.try_some(*completed, indices, statuses); });
  return array.result(Call::Waitsome, true);
}

template <Call call, Purpose purpose>
int test_all(int count, RequestHandle* handles, int* flag, Status* statuses) {
  RequestArray array(count, handles, purpose);
  if (array.leave_to_native(call)) {
    return native.run<call>(count, handles, flag, statuses);
  }
  if (!flag) return raise_null_argument(call);
  *flag = poll_for([&] { return array.try_all(statuses); }, std::max(count, 0));
  *flag != 0 ? array.complete_all(statuses) : array.advance_all(statuses);
  return array.result(call, true);
}

template <Call call, Purpose purpose>
[[gnu::noinline]] int test_any(int count, RequestHandle* handles, int* index, int* flag,
                               Status* status) {
  RequestArray array(count, handles, purpose);
  if (array.leave_to_native(call)) {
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
    return test_any<Call::Testany, Purpose::kTest>(count, handles, index, flag, status);
  }
  *index = kUndefined;
  if (!test_own(*only, flag, status)) return kSuccess;
  *index = 0;
  return requests->retire(*only, *handles, status).raise(Call::Testany);
}

template <Call call, Purpose purpose>
int test_some(int count, RequestHandle* handles, int* completed, int* indices, Status* statuses) {
  RequestArray array(count, handles, purpose);
  if (array.leave_to_native(call)) {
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
  set<Call::Testall>(table, test_all<Call::Testall, Purpose::kTest>);
  set<Call::Testany>(table, test_any_or_only);
  set<Call::Testsome>(table, test_some<Call::Testsome, Purpose::kTest>);
  set<Call::Request_get_status_all>(table,
                                    test_all<Call::Request_get_status_all, Purpose::kReport>);
  set<Call::Request_get_status_any>(table,
                                    test_any<Call::Request_get_status_any, Purpose::kReport>);
  set<Call::Request_get_status_some>(table,
                                     test_some<Call::Request_get_status_some, Purpose::kReport>);
}

}  // namespace pinion::mpi::PINION_ABI
