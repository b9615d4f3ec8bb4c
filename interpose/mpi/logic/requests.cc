#include "interpose/mpi/logic/requests.h"

#include <mutex>

namespace pinion::mpi::PINION_ABI {

Outcome Request::finish(Status* status) {
  if (!main) return staged->finish(status);
  const Outcome outcome = main->finish(status);
  return outcome.error == kSuccess && send_half ? send_half->finish(status_ignore()) : outcome;
}

void Requests::free_spare_handles() {
  reap();
  std::vector<Request*> spare;
  {
    const std::lock_guard guard(lock_);
    spare.swap(spare_);
    for (const Request* request : spare) by_handle_.erase(key_of(request->handle));
  }
  for (Request* request : spare) host.run<Call::Request_free>(&request->handle);
}

inline Request& Requests::take_spare() {
  Request* request = nullptr;
  {
    const std::lock_guard guard(lock_);
    if (!spare_.empty()) {
      request = spare_.back();
      spare_.pop_back();
    }
  }
  if (request == nullptr) [[unlikely]]
    request = add_request();
  return *request;
}

Request& Requests::create(Plan&& plan) {
  Request& request = take_spare();
  request.main.emplace(std::move(plan));
  return request;
}

Request& Requests::create(std::unique_ptr<StagedRequest> staged) {
  Request& request = take_spare();
  request.staged = std::move(staged);
  return request;
}

bool Requests::any_receives_on(uint64_t context) const {
  return std::any_of(all_.begin(), all_.end(), [&](const Request& request) {
    return request.main && request.main->receives_on(context);
  });
}

Request* Requests::add_request() {
  RequestHandle handle{};
  if (host.run<Call::Recv_init>(nullptr, 0, host.byte, 0, 0, private_comm_, &handle) != kSuccess) {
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
  request.active = false;
  const std::lock_guard guard(lock_);
  spare_.push_back(&request);
}

Outcome Requests::retire(Request& request, RequestHandle& handle, Status* status) {
  const Outcome outcome = request.finish(status);
  request.active = false;
  if (!request.persistent) {
    handle = host.no_request;
    recycle(request);
  }
  return outcome;
}

void Requests::abandon(Request& request) {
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
    pending.swap(abandoned_);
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
  abandoned_.insert(abandoned_.end(), pending.begin(), pending.end());
  reap_at_ = 2 * abandoned_.size();  // Which keeps the cost of these sweeps linear.
}

}  // namespace pinion::mpi::PINION_ABI
