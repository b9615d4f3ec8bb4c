#include "interpose/mpi/requests/request_array.h"

namespace pinion::mpi::PINION_ABI {

RequestArray::RequestArray(int count, RequestHandle* handles, Purpose purpose)
    : handles_(handles, handles && count > 0 ? count : 0),
      purpose_(purpose),
      native_(handles_, purpose != Purpose::kReport) {
  if (runtime == nullptr && purpose != Purpose::kReport) return;  // The native MPI gets the call.
  if (handles_.size() > few_.size()) many_.resize(handles_.size());
  own_ = {many_.empty() ? few_.data() : many_.data(), handles_.size()};
  const EngineGuard guard;
  for (size_t i = 0; i < own_.size(); ++i) {
    const bool is_null = handles_[i] == native.no_request;
    const Request* own = own_[i] = is_null ? nullptr : requests->find(handles_[i]);
    if (own == nullptr) {
      has_native_ = has_native_ || !is_null;
      continue;
    }
    has_own_ = true;
    has_tasks_ = has_tasks_ || own->task;
    has_sends_ = has_sends_ || (!own->receives() && own->lifetime != Request::Lifetime::kShared);
  }
}

void RequestArray::list_native() {
  for (size_t i = 0; i < own_.size(); ++i) {
    if (own_[i] == nullptr && handles_[i] != native.no_request) native_.add(i);
  }
}

// Returns the request's error.
[[gnu::always_inline]] inline int RequestArray::complete(size_t i, Status* status) {
  const Outcome outcome = purpose_ == Purpose::kReport
                              ? own_[i]->finish(status)
                              : requests->retire(*own_[i], handles_[i], status);
  if (outcome.failed() && !first_failure_.failed()) first_failure_ = outcome;
  return outcome.error;
}

void RequestArray::begin_wait_for_all(bool native_drives_engine, const Status* statuses) {
  for (size_t i = 0; (has_sends_ || has_tasks_) && i < own_.size(); ++i) {
    if (!is_active(i)) continue;
    own_[i]->attend();
    if (own_[i]->task) tasks_.add(own_[i]);
  }
  if (native_drives_engine && tasks_.empty()) native_.wait_for_all(is_wanted(statuses));
}

bool RequestArray::try_all(const Status* statuses) {
  if (purpose_ == Purpose::kWait) {
    const bool tasks_done = tasks_.test_some([](Request* request) { return request->done(); });
    if (!native_.test_in_turn() || !tasks_done) return false;
  }
  for (; first_pending_ < own_.size(); ++first_pending_) {
    if (is_active(first_pending_) && !own_[first_pending_]->done()) return false;
  }
  return purpose_ == Purpose::kWait || native_.test_all(is_wanted(statuses));
}

void RequestArray::complete_all(Status* statuses) {
  for (size_t i = 0; i < own_.size(); ++i) {
    Status* status = status_at(statuses, i);
    if (!is_active(i)) {
      set_empty(status);
    } else if (const int error = complete(i, status); is_wanted(status)) {
      status->error = error;
    }
  }
  native_.report_all(statuses);
}

void RequestArray::advance_all(Status* statuses) {
  for (size_t i = first_pending_; has_tasks_ && i < own_.size(); ++i) {
    if (is_active(i) && own_[i]->task) own_[i]->done();
  }
  if (runtime == nullptr || native_.advance(runtime->private_comm)) return;
  for (size_t i = 0; is_wanted(statuses) && i < own_.size(); ++i) {
    set_empty(&statuses[i]);
    if (is_active(i)) statuses[i].error = kErrPending;
  }
  native_.report_all(statuses);
}

// A request without a task can finish only in the engine, which counts its changes.
bool RequestArray::is_walk_due() {
  if (!has_own_ || runtime == nullptr) return false;
  const uint64_t changes = runtime->engine.unguarded().changes();
  if ((changes == changes_at_walk_ && !has_tasks_) || !pace_.is_due()) return false;
  changes_at_walk_ = changes;
  return true;
}

bool RequestArray::try_any(int& index, Status* status) {
  if (is_walk_due()) {
    for (size_t i = 0; i < own_.size(); ++i) {
      if (!is_active(i)) continue;
      has_active_ = true;
      if (!own_[i]->done()) continue;
      complete(i, status);
      index = i;
      return true;
    }
    if (purpose_ == Purpose::kWait) pace_.note_walk(own_.size());
  }
  index = kUndefined;
  if (native_.test_any(index, status)) return true;
  if (has_active_ || native_.has_active()) return false;
  set_empty(status);
  return true;
}

bool RequestArray::try_some(int& completed, int* indices, Status* statuses) {
  completed = native_.test_some(indices, statuses);
  if (is_walk_due()) {
    for (size_t i = 0; i < own_.size(); ++i) {
      if (!is_active(i)) continue;
      has_active_ = true;
      if (!own_[i]->done()) continue;
      Status* status = status_at(statuses, completed);
      const int error = complete(i, status);
      if (is_wanted(status)) status->error = error;
      indices[completed++] = i;
    }
    if (purpose_ == Purpose::kWait && completed == 0) pace_.note_walk(own_.size());
  }
  if (!has_active_ && !native_.has_active()) completed = kUndefined;
  return completed != 0 || native_.error() != kSuccess;
}

int RequestArray::result(Call call, bool errors_in_statuses) const {
  if (!first_failure_.failed()) return native_.error();
  const int error = first_failure_.raise(call);
  return errors_in_statuses ? kErrInStatus : error;
}

}  // namespace pinion::mpi::PINION_ABI
