#include "interpose/mpi/requests/requests.h"

#include <mutex>

namespace pinion::mpi::PINION_ABI {

Outcome Request::finish_other(Status* status) {
  if (kind == Kind::kSent) {
    set_status(status, kAnySource, kAnyTag, 0);
    return {};
  }
  if (!main) return staged->finish(status);
  const Outcome outcome = main->finish(status);
  return outcome.error == kSuccess && send_half ? send_half->finish(status_ignore()) : outcome;
}

void Request::cancel() {
  if (kind == Kind::kPlain) plain.cancel();
  if (main) main->cancel();
  if (staged) staged->cancel();
}

void Requests::free_spare_handles() {
  reap();
  std::vector<RequestHandle> handles;
  {
    const std::lock_guard guard(lock_);
    if (sent_) handles.push_back(std::exchange(sent_, nullptr)->handle);
    while (const Request* request = pop_spare()) handles.push_back(request->handle);
    for (const RequestHandle handle : handles) by_handle_.erase(key_of(handle));
  }
  for (RequestHandle& handle : handles) native.ask<Call::Request_free>(&handle);
}

inline Request& Requests::take_spare(Request::Kind kind) {
  std::unique_lock guard(lock_);
  Request* request = pop_spare();
  if (request == nullptr) [[unlikely]] {
    guard.unlock();
    request = add_request();
    guard.lock();
  }
  request->kind = kind;
  return *request;
}

void Requests::make_sent_request() {
  sent_ = &take_spare(Request::Kind::kSent);
  sent_->active = true;
}

Request& Requests::create(Plan&& plan) {
  Request& request = take_spare(Request::Kind::kOperation);
  request.main.emplace(std::move(plan));
  return request;
}

Request& Requests::create(std::unique_ptr<StagedRequest> staged) {
  Request& request = take_spare(Request::Kind::kStaged);
  request.staged = std::move(staged);
  return request;
}

bool Requests::has_abandoned_on(uint64_t context) const {
  if (reaping_threads_ > 0) return true;
  return std::ranges::any_of(abandoned_, [&](const Request* request) {
    return request->kind == Request::Kind::kPlain ? request->plain.context() == context
                                                  : request->main && request->main->is_on(context);
  });
}

Request* Requests::add_request() {
  RequestHandle handle{};
  if (native.ask<Call::Recv_init>(nullptr, 0, native.byte, 0, 0, private_comm_, &handle) !=
      kSuccess) {
    fatal("the host MPI has no more request handles");
  }
  const std::lock_guard guard(lock_);
  Request* request = &all_.emplace_back();
  request->handle = handle;
  by_handle_.insert(key_of(handle), request);
  return request;
}

void Requests::recycle(Request& request) {
  request.main.reset();
  request.staged.reset();
  request.send_half.reset();
  request.persistent = false;
  push_spare(request);
}

Outcome Requests::retire_other(Request& request, RequestHandle& handle, Status* status) {
  const Outcome outcome = request.finish(status);
  request.active = false;
  if (!request.persistent) {
    handle = native.no_request;
    recycle(request);
  }
  return outcome;
}

void Requests::abandon(Request& request) {
  if (request.kind == Request::Kind::kSent) return;
  if (!request.active) return recycle(request);
  if (request.done()) {
    request.finish(status_ignore());
    return recycle(request);
  }
  if (request.delivers_late()) ++late_deliveries_;
  if (request.receives()) ++freed_receives_;
  {
    const std::lock_guard guard(lock_);
    abandoned_.push_back(&request);
    if (abandoned_.size() < reap_at_) return;
  }
  reap();
}

void Requests::reap() {
  std::vector<Request*> pending;
  {
    const std::lock_guard guard(lock_);
    if (abandoned_.empty()) return;
    pending.swap(abandoned_);
    ++reaping_threads_;
  }
  std::erase_if(pending, [this](Request* request) {
    if (!request->done()) return false;
    request->finish(status_ignore());
    if (request->delivers_late()) --late_deliveries_;
    if (request->receives()) --freed_receives_;
    recycle(*request);
    return true;
  });
  const std::lock_guard guard(lock_);
  --reaping_threads_;
  abandoned_.insert(abandoned_.end(), pending.begin(), pending.end());
  reap_at_ = 2 * abandoned_.size();  // Which keeps the cost of these sweeps linear.
}

}  // namespace pinion::mpi::PINION_ABI
