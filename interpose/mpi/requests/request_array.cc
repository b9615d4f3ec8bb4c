#include "interpose/mpi/requests/request_array.h"

#include "interpose/mpi/runtime/runtime.h"

namespace pinion::mpi::PINION_ABI {
namespace {

Status* element(Status* statuses, size_t i) {
  return is_wanted(statuses) ? statuses + i : statuses;
}

}  // namespace

RequestArray::RequestArray(int count, RequestHandle* handles, Effect effect)
    : handles_(handles, handles && count > 0 ? count : 0), effect_(effect) {
  if (handles_.size() > few_.size()) many_.resize(handles_.size());
  own_ = {many_.empty() ? few_.data() : many_.data(), handles_.size()};
  std::unique_lock<EngineLock> guard;
  if (runtime) guard = std::unique_lock(runtime->lock);
  for (size_t i = 0; i < handles_.size(); ++i) {
    own_[i] = nullptr;
    if (handles_[i] == native.no_request) continue;
    if (runtime) own_[i] = runtime->requests.find(handles_[i]);
    if (own_[i]) {
      has_own_ = true;
      has_staged_ = has_staged_ || own_[i]->kind == Request::Kind::kStaged;
      has_operations_ = has_operations_ || own_[i]->kind == Request::Kind::kOperation;
    } else {
      native_.resize(handles_.size(), native.no_request);
      native_[i] = handles_[i];
    }
  }
}

void RequestArray::attend() {
  for (size_t i = 0; has_operations_ && i < own_.size(); ++i) {
    if (own_[i]) own_[i]->attend();
  }
}

// Returns the request's error.
[[gnu::always_inline]] inline int RequestArray::complete(size_t i, Status* status) {
  const Outcome outcome = effect_ == Effect::kRetire
                              ? runtime->requests.retire(*own_[i], handles_[i], status)
                              : own_[i]->finish(status);
  if (outcome.error != kSuccess && first_failure_.error == kSuccess) first_failure_ = outcome;
  return outcome.error;
}

void RequestArray::copy_back() {
  for (size_t i = 0; i < native_.size() && effect_ == Effect::kRetire; ++i) {
    if (own_[i] == nullptr) handles_[i] = native_[i];
  }
}

// A native MPI that lacks the reporting calls of MPI 4.1 is asked about each request in turn.
int RequestArray::ask_native_some(int* completed, int* indices, Status* statuses) {
  const int count = native_.size();
  if (effect_ == Effect::kRetire) {
    return native.ask<Call::Testsome>(count, native_.data(), completed, indices, statuses);
  }
  if (native.has(Call::Request_get_status_some)) {
    return native.ask<Call::Request_get_status_some>(count, native_.data(), completed, indices,
                                                     statuses);
  }
  *completed = 0;
  for (int i = 0; i < count; ++i) {
    int done = 0;
    if (native_[i] == native.no_request) continue;
    const int error =
        native.ask<Call::Request_get_status>(native_[i], &done, element(statuses, *completed));
    if (error != kSuccess) return error;
    if (done != 0) indices[(*completed)++] = i;
  }
  return kSuccess;
}

int RequestArray::ask_native_any(int* index, int* flag, Status* status) {
  if (effect_ == Effect::kRetire) {
    return native.ask<Call::Testany>(static_cast<int>(native_.size()), native_.data(), index, flag,
                                     status);
  }
  std::vector<int> indices(native_.size());
  std::vector<Status> statuses(native_.size());
  int completed = 0;
  const int error = ask_native_some(&completed, indices.data(), statuses.data());
  *flag = completed != 0;
  *index = completed > 0 ? indices[0] : kUndefined;
  if (completed > 0 && is_wanted(status)) *status = statuses[0];
  return error;
}

int RequestArray::ask_native_all(int* flag, Status* statuses) {
  if (effect_ == Effect::kRetire) {
    return native.ask<Call::Testall>(static_cast<int>(native_.size()), native_.data(), flag,
                                     statuses);
  }
  int error = kSuccess;
  *flag = 1;
  for (size_t i = 0; i < native_.size() && *flag != 0 && error == kSuccess; ++i) {
    error = native.ask<Call::Request_get_status>(native_[i], flag, element(statuses, i));
  }
  return error;
}

bool RequestArray::try_native_all(Status* statuses) {
  if (native_.empty() || native_done_) return true;
  int flag = 0;
  native_error_ = ask_native_all(&flag, statuses);
  copy_back();
  native_done_ = flag != 0 || native_error_ != kSuccess;
  return native_done_;
}

void RequestArray::advance_staged() {
  for (size_t i = 0; has_staged_ && i < own_.size(); ++i) {
    if (is_active(i) && own_[i]->staged) own_[i]->done();
  }
}

// Beside a receive that nothing matches, MPI_Testall tests them all and completes none,
// unless one has failed.
void RequestArray::advance_native(Status* statuses) {
  if (native_.empty() || effect_ != Effect::kRetire) return;
  int flag = 0;
  RequestHandle& endless = native_.emplace_back();
  native.ask<Call::Irecv>(nullptr, 0, native.byte, kAnySource, kUnusedTag, runtime->private_comm,
                          &endless);
  std::vector<Status> native_statuses(native_.size());
  native_error_ = ask_native_all(&flag, native_statuses.data());
  native.ask<Call::Cancel>(&endless);
  native.ask<Call::Wait>(&endless, status_ignore());
  native_.pop_back();
  copy_back();
  native_done_ = native_error_ != kSuccess;
  for (size_t i = 0; native_done_ && is_wanted(statuses) && i < own_.size(); ++i) {
    statuses[i] = native_statuses[i];
    if (is_active(i)) statuses[i].error = kErrPending;
  }
}

void RequestArray::wait_for_native(Status* statuses) {
  if (native_.empty() || has_staged_) return;
  native_error_ =
      native.run<Call::Waitall>(static_cast<int>(native_.size()), native_.data(), statuses);
  copy_back();
  native_done_ = true;
}

bool RequestArray::try_each_of_native(Status* statuses) {
  advance_staged();
  if (native_.empty() || native_done_) return true;
  completed_.resize(native_.size());
  native_done_ = true;
  for (size_t i = 0; i < native_.size(); ++i) {
    if (own_[i] || completed_[i]) continue;
    Status* status = element(statuses, i);
    int flag = 0;
    const int error = native.ask<Call::Test>(&handles_[i], &flag, status);
    if (is_wanted(status)) status->error = error;
    if (error != kSuccess) native_error_ = kErrInStatus;
    completed_[i] = flag != 0 || error != kSuccess;
    native_done_ = native_done_ && completed_[i];
  }
  return native_done_;
}

bool RequestArray::try_all(Status* statuses) {
  while (first_pending_ < own_.size() && (!is_active(first_pending_) || is_done(first_pending_))) {
    ++first_pending_;
  }
  if (first_pending_ < own_.size()) {
    advance_staged();
    if (!native_done_) advance_native(statuses);
    return false;
  }
  if (!try_native_all(statuses)) return false;
  for (size_t i = 0; i < own_.size(); ++i) {
    Status* status = element(statuses, i);
    int error = kSuccess;
    if (is_active(i)) {
      error = complete(i, status);
    } else if (own_[i] || native_.empty()) {
      set_empty(status);
    } else if (native_error_ != kSuccess) {
      continue;
    }
    if (is_wanted(status)) status->error = error;
  }
  return true;
}

bool RequestArray::try_any(int& index, Status* status) {
  bool any_active = false;
  for (size_t i = 0; i < own_.size(); ++i) {
    any_active |= is_active(i);
    if (!is_done(i)) continue;
    complete(i, status);
    index = i;
    return true;
  }
  index = kUndefined;
  int native_has_answer = 1;
  if (!native_.empty()) {
    native_error_ = ask_native_any(&index, &native_has_answer, status);
    copy_back();
    if (native_error_ != kSuccess || (native_has_answer != 0 && index != kUndefined)) return true;
  }
  if (any_active || native_has_answer == 0) return false;
  set_empty(status);
  return true;
}

bool RequestArray::try_some(int& completed, int* indices, Status* statuses) {
  completed = kUndefined;
  if (!native_.empty()) {
    native_error_ = ask_native_some(&completed, indices, statuses);
    copy_back();
    for (int k = 0; k < completed && native_error_ == kSuccess && is_wanted(statuses); ++k) {
      statuses[k].error = kSuccess;
    }
  }
  for (size_t i = 0; i < own_.size(); ++i) {
    if (is_active(i) && completed == kUndefined) completed = 0;
    if (!is_done(i)) continue;
    Status* status = element(statuses, completed);
    const int error = complete(i, status);
    if (is_wanted(status)) status->error = error;
    indices[completed++] = i;
  }
  return completed != 0 || native_error_ != kSuccess;
}

int RequestArray::result(Call call, bool errors_in_statuses) const {
  if (first_failure_.error == kSuccess) return native_error_;
  const int error = first_failure_.raise(call);
  return errors_in_statuses ? kErrInStatus : error;
}

}  // namespace pinion::mpi::PINION_ABI
