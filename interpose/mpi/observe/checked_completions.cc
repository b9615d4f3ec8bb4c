// Under PINION_CHECK: lands the checked buffers of the requests that a wait or a test says are
// complete.

#include "interpose/mpi/observe/checked_calls.h"
#include "interpose/mpi/observe/watched_requests.h"

namespace pinion::mpi::PINION_ABI {
namespace {

// The arguments are: a count unless kOne; the requests; an index (kAny), or a count and indices
// (kSome); a flag, if it has one; and the status, or for kAll and kSome the statuses.
struct WaitForm {
  enum Extent { kOne, kAny, kAll, kSome };

  Extent extent;
  bool has_flag;
  bool retires = true;
};

std::optional<WaitForm> wait_form_of(Call call) {
  using enum WaitForm::Extent;
  switch (call) {
    case Call::Wait: return {{kOne, false}};
    case Call::Waitany: return {{kAny, false}};
    case Call::Waitall: return {{kAll, false}};
    case Call::Waitsome:
    case Call::Testsome: return {{kSome, false}};
    case Call::Test: return {{kOne, true}};
    case Call::Testany: return {{kAny, true}};
    case Call::Testall: return {{kAll, true}};
    case Call::Request_get_status: return {{kOne, true, false}};
    case Call::Request_get_status_any: return {{kAny, true, false}};
    case Call::Request_get_status_all: return {{kAll, true, false}};
    case Call::Request_get_status_some: return {{kSome, false, false}};
    default: return std::nullopt;
  }
}

// Those that a successful call reports as complete, in the order of its statuses.
std::vector<int> completed_in(const ObservedCall& call, WaitForm::Extent extent, int count) {
  std::vector<int> indices;
  if (extent == WaitForm::kOne || extent == WaitForm::kAll) {
    for (int i = 0; i < count; ++i) indices.push_back(i);
  } else if (const int answer = *call.get<int*>(2); answer != kUndefined) {
    if (extent == WaitForm::kAny) return {answer};
    indices.assign(call.get<int*>(3), call.get<int*>(3) + answer);
  }
  return indices;
}

}  // namespace

std::optional<int> check_completion(ObservedCall& call) {
  const auto form = wait_form_of(call.call);
  if (!form) return std::nullopt;
  const bool single = form->extent == WaitForm::kOne;
  const int count = single ? 1 : call.get<int>(0);
  const auto by_value = call.get<RequestHandle>(0);
  const RequestHandle* handles = call.call == Call::Request_get_status
                                     ? &by_value
                                     : call.get<const RequestHandle*>(single ? 0 : 1);
  if (count <= 0 || handles == nullptr) return call.pass_on();

  const std::vector<RequestHandle> given(handles, handles + count);
  const auto before = watched_requests().now();
  std::vector<Status> own_statuses;
  if (call.get<Status*>(call.last()) == status_ignore()) {
    own_statuses.resize(form->extent >= WaitForm::kAll ? count : 1);
    call.words[call.last()] = address_of(own_statuses.data());
  }
  const int error = call.pass_on();

  // Without a status its checked buffers end unjudged.
  const auto settle = [&](int i, const Status* status) {
    const auto conclude = [&](WatchedRequests::Watched& request, bool is_latest) {
      if (form->retires && is_latest) request.active = false;
      for (CheckedBuffer& checked : std::exchange(request.buffers, {})) {
        if (status && (is_latest || !checked.wants_status())) checked.conclude(call.name(), status);
      }
    };
    watched_requests().visit(given[i], before, handles[i] != given[i], conclude);
  };
  if (error != kSuccess) {
    for (int i = 0; i < count; ++i) settle(i, nullptr);
  } else if (!form->has_flag || *call.get<int*>(call.last() - 1) != 0) {
    if (checksum_channel) checksum_channel->collect();
    const Status* status = call.get<Status*>(call.last());
    for (const int i : completed_in(call, form->extent, count)) settle(i, status++);
  }
  return error;
}

}  // namespace pinion::mpi::PINION_ABI
