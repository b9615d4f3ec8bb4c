// Under PINION_CHECK: concludes the checked buffers of the requests that a wait or a test says are
// complete.

#include <numeric>

#include "interpose/mpi/observe/checked_calls.h"
#include "interpose/mpi/observe/watched_requests.h"

namespace pinion::mpi::PINION_ABI {
namespace {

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

// The arguments of any wait or test, before the status. Those that it lacks are null.
struct WaitArguments {
  WaitArguments(const ObservedCall& call, WaitForm form) {
    ArgumentReader reader(call.words, false);
    if (form.extent != WaitForm::kOne) count = reader.next<int>();
    if (call.call == Call::Request_get_status) {
      by_value = reader.next<RequestHandle>();
    } else {
      handles = reader.next<RequestHandle*>();
    }
    if (form.extent == WaitForm::kAny) index = reader.next<int*>();
    if (form.extent == WaitForm::kSome) completed = reader.next<int*>();
    if (form.extent == WaitForm::kSome) indices = reader.next<int*>();
    if (form.has_flag) flag = reader.next<int*>();
  }

  // After a successful call: the places of those that are complete, in the order of the statuses.
  std::vector<int> completed_places() const {
    if (index) return *index == kUndefined ? std::vector<int>() : std::vector{*index};
    if (completed) return {indices, indices + std::max(*completed, 0)};
    std::vector<int> all(count);
    std::iota(all.begin(), all.end(), 0);
    return all;
  }

  int count = 1;
  RequestHandle by_value{};
  const RequestHandle* handles = &by_value;
  const int* index = nullptr;
  const int* completed = nullptr;
  const int* indices = nullptr;
  const int* flag = nullptr;
};

PendingOperations awaited_among(std::span<const RequestHandle> handles) {
  PendingOperations all(std::in_place);
  for (const RequestHandle handle : handles) {
    bool is_known = handle == native.no_request;
    watched_requests().visit(handle, watched_requests().now(), false,
                             [&](const WatchedRequests::Watched& request, bool is_latest) {
                               if (!is_latest) return;
                               is_known = !request.active || request.operations;
                               if (!request.active || !is_known) return;
                               all->insert(all->end(), request.operations->begin(),
                                           request.operations->end());
                             });
    if (!is_known) return std::nullopt;
  }
  return all;
}

}  // namespace

std::optional<int> check_completion(ObservedCall& call) {
  const auto form = wait_form_of(call.call);
  if (!form) return std::nullopt;
  const WaitArguments arguments(call, *form);
  const int count = arguments.count;
  const RequestHandle* handles = arguments.handles;
  if (count <= 0 || handles == nullptr) return call.pass_on();

  const std::vector<RequestHandle> given(handles, handles + count);
  const auto before = watched_requests().now();
  std::vector<Status> own_statuses;
  if (word_as<Status*>(call.result()) == status_ignore()) {
    own_statuses.resize(form->extent >= WaitForm::kAll ? count : 1);
    call.result() = address_of(own_statuses.data());
  }
  const bool waits = std::string_view(call.name()).starts_with("MPI_Wait");
  const BlockedCall blocked(call, waits ? check::Site::here(call.name()) : check::Site{},
                            waits ? awaited_among(given) : std::nullopt);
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
  } else if (arguments.flag == nullptr || *arguments.flag != 0) {
    if (checksum_channel) checksum_channel->collect();
    const Status* status = word_as<Status*>(call.result());
    for (const int i : arguments.completed_places()) settle(i, status++);
  }
  return error;
}

}  // namespace pinion::mpi::PINION_ABI
