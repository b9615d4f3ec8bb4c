// The wait and test calls that take an array of requests.

#include "interpose/mpi/logic/implement.h"
#include "interpose/mpi/logic/request_array.h"
#include "interpose/mpi/logic/waiting.h"

namespace pinion::mpi::PINION_ABI {
namespace {

using Effect = RequestArray::Effect;

// Whether the host may have the whole call. While the engine has work, Pinion keeps the call so as
// to drive it, which the progress thread would do more slowly. A bad count is the host's to report.
template <Call call>
bool is_hosts(const RequestArray& array, int count) {
  return host.has(call) && !array.has_own() && (count <= 0 || !runtime || !runtime->busy());
}

int raise_null_argument() { return host.raise(host.world, kErrArg); }

int wait_all(int count, RequestHandle* handles, Status* statuses) {
  RequestArray array(count, handles, Effect::kRetire);
  if (is_hosts<Call::Waitall>(array, count)) {
    return host.run<Call::Waitall>(count, handles, statuses);
  }
  array.attend();
  wait_until([&] { return array.try_each_of_hosts(statuses) && array.try_all(statuses); });
  return array.result(true);
}

int wait_any(int count, RequestHandle* handles, int* index, Status* status) {
  RequestArray array(count, handles, Effect::kRetire);
  if (is_hosts<Call::Waitany>(array, count)) {
    return host.run<Call::Waitany>(count, handles, index, status);
  }
  if (!index) return raise_null_argument();
  wait_until([&] { return array.try_any(*index, status); });
  return array.result(false);
}

int wait_some(int count, RequestHandle* handles, int* completed, int* indices, Status* statuses) {
  RequestArray array(count, handles, Effect::kRetire);
  if (is_hosts<Call::Waitsome>(array, count)) {
    return host.run<Call::Waitsome>(count, handles, completed, indices, statuses);
  }
  if (!completed || !indices) return raise_null_argument();
  wait_until([&] { return array.try_some(*completed, indices, statuses); });
  return array.result(true);
}

template <Call call, Effect effect>
int test_all(int count, RequestHandle* handles, int* flag, Status* statuses) {
  RequestArray array(count, handles, effect);
  if (is_hosts<call>(array, count)) {
    return host.run<call>(count, handles, flag, statuses);
  }
  if (!flag) return raise_null_argument();
  *flag = poll_for([&] { return array.try_all(statuses); });
  return array.result(true);
}

template <Call call, Effect effect>
int test_any(int count, RequestHandle* handles, int* index, int* flag, Status* status) {
  RequestArray array(count, handles, effect);
  if (is_hosts<call>(array, count)) {
    return host.run<call>(count, handles, index, flag, status);
  }
  if (!index || !flag) return raise_null_argument();
  *flag = poll_for([&] { return array.try_any(*index, status); });
  return array.result(false);
}

template <Call call, Effect effect>
int test_some(int count, RequestHandle* handles, int* completed, int* indices, Status* statuses) {
  RequestArray array(count, handles, effect);
  if (is_hosts<call>(array, count)) {
    return host.run<call>(count, handles, completed, indices, statuses);
  }
  if (!completed || !indices) return raise_null_argument();
  poll_for([&] { return array.try_some(*completed, indices, statuses); });
  return array.result(true);
}

template <Effect effect, Call all, Call any, Call some>
void set_tests(CallTable& table) {
  set<all>(table, test_all<all, effect>);
  set<any>(table, test_any<any, effect>);
  set<some>(table, test_some<some, effect>);
}

}  // namespace

void implement_request_arrays(CallTable& table) {
  set<Call::Waitall>(table, wait_all);
  set<Call::Waitany>(table, wait_any);
  set<Call::Waitsome>(table, wait_some);
  set_tests<Effect::kRetire, Call::Testall, Call::Testany, Call::Testsome>(table);
  set_tests<Effect::kReport, Call::Request_get_status_all, Call::Request_get_status_any,
            Call::Request_get_status_some>(table);
}

}  // namespace pinion::mpi::PINION_ABI
