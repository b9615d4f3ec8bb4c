#include "interpose/mpi/requests/request_table.h"

namespace pinion::mpi::PINION_ABI {

RequestTable::~RequestTable() {
  by_handle_.for_each([](Request* request) { delete request; });
}

[[gnu::noinline]] Request& RequestTable::create(Lifetime lifetime) {
  {
    const EngineGuard guard;
    if (has_spare()) {
      Request& request = take_spare();
      request.lifetime = lifetime;
      return request;
    }
  }
  auto* request = new Request;
  request->lifetime = lifetime;
  if (native.ask<Call::Recv_init>(nullptr, 0, native.byte, 0, 0, runtime->private_comm.load(),
                                  &request->handle) != kSuccess) {
    fatal("the host MPI has no more request handles");
  }
  const EngineGuard guard;
  by_handle_.insert(key_of(request->handle), request);
  return *request;
}

[[gnu::noinline]] void RequestTable::clear(Request& request) {
  request.task.reset();
  std::destroy_at(&request.transfer);
  std::construct_at(&request.transfer);
}

// The native MPI may give the handle to another thread at once, so the table forgets it first.
[[gnu::noinline]] void RequestTable::destroy(Request& request) {
  {
    const EngineGuard guard;
    by_handle_.erase(key_of(request.handle));
  }
  native.ask<Call::Request_free>(&request.handle);
  delete &request;
}

void RequestTable::make_completed_send() {
  Request& request = create(Lifetime::kShared);
  request.active = true;
  request.transfer.finish();
  const EngineGuard guard;
  completed_send_ = &request;
}

void RequestTable::free_completed_send() {
  EngineGuard guard;
  Request* request = std::exchange(completed_send_, nullptr);
  guard.unlock();
  if (request) destroy(*request);
}

void RequestTable::free_spare_handles() {
  reap();
  EngineGuard guard;
  Request* next = std::exchange(spare_, nullptr);
  spares_ = 0;
  guard.unlock();
  while (next) destroy(*std::exchange(next, next->next_spare));
}

int RequestTable::hand_over(Call call, Request& request, RequestHandle& handle) {
  handle = request.handle;
  if (request.failed()) {
    request.lifetime = Lifetime::kOnce;
    return retire(request, handle, status_ignore()).raise(call);
  }
  // A send that is over gives its handle back now, as in the native MPIs. Only a carried one does:
  // a session's may outlast the shared handle.
  if (request.lifetime != Lifetime::kOnce ||
      request.address.envelope.context == Outcome::kNoContext || request.receives() ||
      !request.done() || request.finish(status_ignore()).failed()) {
    return kSuccess;
  }
  EngineGuard guard;
  if (completed_send_ == nullptr) return kSuccess;
  handle = completed_send_->handle;
  guard.unlock();
  request.active = false;
  recycle(request);
  return kSuccess;
}

void RequestTable::end_abandoned(Request& request) {
  if (std::exchange(request.active, false)) request.finish(status_ignore());
  recycle(request);
}

void RequestTable::abandon(Request& request) {
  if (request.lifetime == Lifetime::kShared) return;
  if (!request.active || request.done()) return end_abandoned(request);
  if (request.delivers_late()) ++late_deliveries_;
  if (request.receives()) ++abandoned_receives_;
  {
    const EngineGuard guard;
    abandoned_.push_back(&request);
    if (abandoned_.size() < reap_at_) return;
  }
  reap();
}

[[gnu::noinline]] void RequestTable::reap() {
  std::vector<Request*> pending;
  {
    const EngineGuard guard;
    if (abandoned_.empty()) return;
    pending.swap(abandoned_);
    ++reaping_threads_;
  }
  std::erase_if(pending, [this](Request* request) {
    if (!request->task && request->delivers_late()) runtime->finish_delivery(request->transfer);
    if (!request->done()) return false;
    const bool delivers_late = request->delivers_late();
    const bool receives = request->receives();
    end_abandoned(*request);
    if (delivers_late) --late_deliveries_;
    if (receives) --abandoned_receives_;
    return true;
  });
  const EngineGuard guard;
  --reaping_threads_;
  abandoned_.insert(abandoned_.end(), pending.begin(), pending.end());
  reap_at_ = 2 * abandoned_.size();  // Doubling keeps the cost of all these sweeps linear.
}

void RequestTable::reap_now_and_then() {
  {
    const EngineGuard guard;
    if (++calls_since_reaping_ < abandoned_.size()) return;
    calls_since_reaping_ = 0;
  }
  reap();
}

bool RequestTable::has_abandoned_on(uint64_t context) const {
  return reaping_threads_ > 0 || std::ranges::any_of(abandoned_, [&](const Request* request) {
           return request->address.envelope.context == context;
         });
}

}  // namespace pinion::mpi::PINION_ABI
