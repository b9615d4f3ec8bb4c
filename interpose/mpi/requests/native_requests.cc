#include "interpose/mpi/requests/native_requests.h"

#include "interpose/mpi/native/quirks.h"

namespace pinion::mpi::PINION_ABI {

Status* NativeRequests::room_for_statuses() {
  statuses_.resize(handles_.size());
  return statuses_.data();
}

void NativeRequests::copy_back() {
  for (size_t i = 0; retires_ && i < handles_.size(); ++i) copy_back(i);
}

void NativeRequests::wait_for_all(bool wants_statuses) {
  if (empty()) return;
  Status* statuses = wants_statuses ? room_for_statuses() : status_ignore();
  error_ = native.run<Call::Waitall>(size(), handles_.data(), statuses);
  copy_back();
  all_done_ = true;
}

// One call of the program's asks the native MPI once.
bool NativeRequests::test_all(bool wants_statuses) {
  if (empty() || std::exchange(tested_, true)) return empty() || all_done_;
  Status* statuses = wants_statuses ? room_for_statuses() : status_ignore();
  int flag = 1;
  if (retires_) {
    error_ = native.ask<Call::Testall>(size(), handles_.data(), &flag, statuses);
    copy_back();
  } else {
    for (int i = 0; i < size() && flag != 0 && error_ == kSuccess; ++i) {
      error_ = native.ask<Call::Request_get_status>(handles_[i], &flag, status_at(statuses, i));
    }
  }
  all_done_ = flag != 0 || error_ != kSuccess;
  return all_done_;
}

bool NativeRequests::test_in_turn() {
  if (empty() || all_done_) return true;
  if (!std::exchange(tested_, true)) {
    room_for_statuses();
    for (int i = 0; i < size(); ++i) pending_.add(i);
  }
  all_done_ = pending_.test_some([this](int i) {
    int flag = 0;
    const int error = native.ask<Call::Test>(&handles_[i], &flag, &statuses_[i]);
    copy_back(i);
    statuses_[i].error = error;
    if (error != kSuccess) error_ = kErrInStatus;
    return flag != 0 || error != kSuccess;
  });
  return all_done_;
}

bool NativeRequests::advance(Comm private_comm) {
  if (empty() || tested_ || !retires_) return true;
  error_ = test_without_completing(handles_, statuses_, private_comm);
  copy_back();
  return error_ == kSuccess;
}

void NativeRequests::report_all(Status* statuses) const {
  for (size_t i = 0; is_wanted(statuses) && i < statuses_.size(); ++i) {
    statuses[places_[i]] = statuses_[i];
    if (error_ == kSuccess) statuses[places_[i]].error = kSuccess;
  }
}

// A native MPI that lacks the reporting calls of MPI 4.1 is asked about each request in turn.
int NativeRequests::ask_some(int& completed, int* indices, Status* statuses) {
  if (retires_) {
    return native.ask<Call::Testsome>(size(), handles_.data(), &completed, indices, statuses);
  }
  if (native.has(Call::Request_get_status_some)) {
    return native.ask<Call::Request_get_status_some>(size(), handles_.data(), &completed, indices,
                                                     statuses);
  }
  completed = 0;
  for (int i = 0; i < size(); ++i) {
    int done = 0;
    const int error =
        native.ask<Call::Request_get_status>(handles_[i], &done, status_at(statuses, completed));
    if (error != kSuccess) return error;
    if (done != 0) indices[completed++] = i;
  }
  return kSuccess;
}

bool NativeRequests::test_any(int& index, Status* status) {
  if (!has_active() || !pace_.is_due()) return false;
  int flag = 0;
  int found = kUndefined;
  if (retires_) {
    error_ = native.ask<Call::Testany>(size(), handles_.data(), &found, &flag, status);
  } else {
    std::vector<int> indices(handles_.size());
    error_ = ask_some(flag, indices.data(), room_for_statuses());
    if (flag > 0) found = indices[0];
    if (flag > 0 && is_wanted(status)) *status = statuses_[0];
  }
  if (found >= 0 && (flag != 0 || error_ != kSuccess)) {
    index = places_[found];
    if (retires_) copy_back(found);
    return true;
  }
  has_active_ = flag == 0;
  pace_.note_walk(handles_.size());
  return error_ != kSuccess;
}

int NativeRequests::test_some(int* indices, Status* statuses) {
  if (!has_active() || !pace_.is_due()) return 0;
  int completed = 0;
  error_ = ask_some(completed, indices, statuses);
  has_active_ = completed != kUndefined;
  for (int k = 0; k < completed; ++k) {
    if (retires_) copy_back(indices[k]);
    indices[k] = places_[indices[k]];
    if (error_ == kSuccess && is_wanted(statuses)) statuses[k].error = kSuccess;
  }
  if (completed == 0) pace_.note_walk(handles_.size());
  return std::max(completed, 0);
}

}  // namespace pinion::mpi::PINION_ABI
