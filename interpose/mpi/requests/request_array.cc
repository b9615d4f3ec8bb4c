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
    if (handles_[i] == host.no_request) continue;
    if (runtime) own_[i] = runtime->requests.find(handles_[i]);
    if (own_[i]) {
      has_own_ = true;
      has_staged_ = has_staged_ || own_[i]->kind == Request::Kind::kStaged;
      has_operations_ = has_operations_ || own_[i]->kind == Request::Kind::kOperation;
    } else {
      hosts_.resize(handles_.size(), host.no_request);
      hosts_[i] = handles_[i];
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
  for (size_t i = 0; i < hosts_.size() && effect_ == Effect::kRetire; ++i) {
    if (own_[i] == nullptr) handles_[i] = hosts_[i];
  }
}

// A host that lacks the reporting calls of MPI 4.1 is asked about each request in turn.
int RequestArray::ask_host_some(int* completed, int* indices, Status* statuses) {
  const int count = hosts_.size();
  if (effect_ == Effect::kRetire) {
    return host.ask<Call::Testsome>(count, hosts_.data(), completed, indices, statuses);
  }
  if (host.has(Call::Request_get_status_some)) {
    return host.ask<Call::Request_get_status_some>(count, hosts_.data(), completed, indices,
                                                   statuses);
  }
  *completed = 0;
  for (int i = 0; i < count; ++i) {
    int done = 0;
    if (hosts_[i] == host.no_request) continue;
    const int error =
        host.ask<Call::Request_get_status>(hosts_[i], &done, element(statuses, *completed));
    if (error != kSuccess) return error;
    if (done != 0) indices[(*completed)++] = i;
  }
  return kSuccess;
}

int RequestArray::ask_host_any(int* index, int* flag, Status* status) {
  if (effect_ == Effect::kRetire) {
    return host.ask<Call::Testany>(static_cast<int>(hosts_.size()), hosts_.data(), index, flag,
                                   status);
  }
  std::vector<int> indices(hosts_.size());
  std::vector<Status> statuses(hosts_.size());
  int completed = 0;
  const int error = ask_host_some(&completed, indices.data(), statuses.data());
  *flag = completed != 0;
  *index = completed > 0 ? indices[0] : kUndefined;
  if (completed > 0 && is_wanted(status)) *status = statuses[0];
  return error;
}

int RequestArray::ask_host_all(int* flag, Status* statuses) {
  if (effect_ == Effect::kRetire) {
    return host.ask<Call::Testall>(static_cast<int>(hosts_.size()), hosts_.data(), flag, statuses);
  }
  int error = kSuccess;
  *flag = 1;
  for (size_t i = 0; i < hosts_.size() && *flag != 0 && error == kSuccess; ++i) {
    error = host.ask<Call::Request_get_status>(hosts_[i], flag, element(statuses, i));
  }
  return error;
}

bool RequestArray::try_host_all(Status* statuses) {
  if (hosts_.empty() || hosts_done_) return true;
  int flag = 0;
  host_error_ = ask_host_all(&flag, statuses);
  copy_back();
  hosts_done_ = flag != 0 || host_error_ != kSuccess;
  return hosts_done_;
}

void RequestArray::advance_staged() {
  for (size_t i = 0; has_staged_ && i < own_.size(); ++i) {
    if (is_active(i) && own_[i]->staged) own_[i]->done();
  }
}

// Beside a receive that nothing matches, MPI_Testall tests them all and completes none,
// unless one has failed.
void RequestArray::advance_hosts(Status* statuses) {
  if (hosts_.empty() || effect_ != Effect::kRetire) return;
  int flag = 0;
  RequestHandle& endless = hosts_.emplace_back();
  host.ask<Call::Irecv>(nullptr, 0, host.byte, kAnySource, kUnusedTag, runtime->private_comm,
                        &endless);
  std::vector<Status> hosts_statuses(hosts_.size());
  host_error_ = ask_host_all(&flag, hosts_statuses.data());
  host.ask<Call::Cancel>(&endless);
  host.ask<Call::Wait>(&endless, status_ignore());
  hosts_.pop_back();
  copy_back();
  hosts_done_ = host_error_ != kSuccess;
  for (size_t i = 0; hosts_done_ && is_wanted(statuses) && i < own_.size(); ++i) {
    statuses[i] = hosts_statuses[i];
    if (is_active(i)) statuses[i].error = kErrPending;
  }
}

void RequestArray::wait_for_hosts(Status* statuses) {
  if (hosts_.empty() || has_staged_) return;
  host_error_ = host.run<Call::Waitall>(static_cast<int>(hosts_.size()), hosts_.data(), statuses);
  copy_back();
  hosts_done_ = true;
}

bool RequestArray::try_each_of_hosts(Status* statuses) {
  advance_staged();
  if (hosts_.empty() || hosts_done_) return true;
  completed_.resize(hosts_.size());
  hosts_done_ = true;
  for (size_t i = 0; i < hosts_.size(); ++i) {
    if (own_[i] || completed_[i]) continue;
    Status* status = element(statuses, i);
    int flag = 0;
    const int error = host.ask<Call::Test>(&handles_[i], &flag, status);
    if (is_wanted(status)) status->error = error;
    if (error != kSuccess) host_error_ = kErrInStatus;
    completed_[i] = flag != 0 || error != kSuccess;
    hosts_done_ = hosts_done_ && completed_[i];
  }
  return hosts_done_;
}

bool RequestArray::try_all(Status* statuses) {
  while (first_pending_ < own_.size() && (!is_active(first_pending_) || is_done(first_pending_))) {
    ++first_pending_;
  }
  if (first_pending_ < own_.size()) {
    advance_staged();
    if (!hosts_done_) advance_hosts(statuses);
    return false;
  }
  if (!try_host_all(statuses)) return false;
  for (size_t i = 0; i < own_.size(); ++i) {
    Status* status = element(statuses, i);
    int error = kSuccess;
    if (is_active(i)) {
      error = complete(i, status);
    } else if (own_[i] || hosts_.empty()) {
      set_empty(status);
    } else if (host_error_ != kSuccess) {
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
  int host_has_answer = 1;
  if (!hosts_.empty()) {
    host_error_ = ask_host_any(&index, &host_has_answer, status);
    copy_back();
    if (host_error_ != kSuccess || (host_has_answer != 0 && index != kUndefined)) return true;
  }
  if (any_active || host_has_answer == 0) return false;
  set_empty(status);
  return true;
}

bool RequestArray::try_some(int& completed, int* indices, Status* statuses) {
  completed = kUndefined;
  if (!hosts_.empty()) {
    host_error_ = ask_host_some(&completed, indices, statuses);
    copy_back();
    for (int k = 0; k < completed && host_error_ == kSuccess && is_wanted(statuses); ++k) {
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
  return completed != 0 || host_error_ != kSuccess;
}

int RequestArray::result(Call call, bool errors_in_statuses) const {
  if (first_failure_.error == kSuccess) return host_error_;
  const int error = first_failure_.raise(call);
  return errors_in_statuses ? kErrInStatus : error;
}

}  // namespace pinion::mpi::PINION_ABI
