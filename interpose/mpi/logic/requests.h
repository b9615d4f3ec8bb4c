// Pinion's requests, and the handles by which the program knows them.
//
// A handle is a persistent request of the host's that is never started, so the Fortran bindings can
// convert it like any other. Handles are pooled. Calls take the engine's lock unless they say so.
#pragma once

#include <atomic>
#include <deque>
#include <optional>
#include <vector>

#include "base/pointer_map.h"
#include "interpose/mpi/logic/operation.h"
#include "interpose/mpi/logic/staged_request.h"
#include "transport/engine_lock.h"

namespace pinion::mpi::PINION_ABI {

// Has an operation or is staged, and neither while it is in the pool.
struct Request {
  void start() {
    active = true;
    main ? main->start() : staged->start();
  }
  bool done() { return main ? main->done() && (!send_half || send_half->done()) : staged->done(); }
  Outcome finish(Status* status);
  void cancel() { main ? main->cancel() : staged->cancel(); }
  bool receives() const { return main && main->receives(); }
  bool delivers_late() const { return main ? main->delivers_late() : staged->delivers_late(); }

  RequestHandle handle{};
  bool persistent = false;
  bool active = false;
  std::optional<Operation> main;
  std::unique_ptr<StagedRequest> staged;
  std::optional<Operation> send_half;  // Of MPI_Isendrecv.
};

class Requests {
 public:
  Requests(transport::EngineLock& lock, const Comm& private_comm)
      : lock_(lock), private_comm_(private_comm) {}
  Requests(const Requests&) = delete;
  Requests& operator=(const Requests&) = delete;

  void free_spare_handles();

  // Not started yet.
  Request& create(Plan&& plan);
  Request& create(std::unique_ptr<StagedRequest> staged);

  // Gives the program a new request with one operation, or the error with which that began.
  int hand_over(Request& request, RequestHandle& handle) {
    handle = request.handle;
    return request.main->failed() ? retire(request, handle, status_ignore()).raise() : kSuccess;
  }

  // Null for a request of the host's. Needs the engine's lock.
  Request* find(RequestHandle handle) const {
    Request* request = by_handle_.find(key_of(handle));
    return request && (request->main || request->staged) ? request : nullptr;
  }

  // Ends a request that is done, as a wait does: unless it is persistent, `handle` becomes null.
  Outcome retire(Request& request, RequestHandle& handle, Status* status);

  // Lets a request run to its end although the program will not ask about it again.
  void abandon(Request& request);

  // Delivers the abandoned receives that are done. Called whenever something completes, since that
  // may be what tells the program that their data has come.
  void deliver_abandoned() {
    if (awaits_deliveries()) [[unlikely]]
      reap();
  }
  bool awaits_deliveries() const { return late_deliveries_.load(std::memory_order_relaxed) > 0; }

  // Whether a receive may be pending that the program has freed.
  bool has_freed_receives() const { return freed_receives_.load(std::memory_order_relaxed) > 0; }

  // Ends the abandoned requests that are done.
  void reap();

  // Whether any request can still receive on that communicator. Needs the engine's lock.
  bool any_receives_on(uint64_t context) const;

 private:
  Request& take_spare();
  Request* add_request();
  void recycle(Request& request);

  transport::EngineLock& lock_;
  const Comm& private_comm_;
  std::deque<Request> all_;
  PointerMap<Request> by_handle_;
  std::vector<Request*> spare_;
  std::vector<Request*> abandoned_;
  size_t reap_at_ = 0;
  std::atomic<size_t> late_deliveries_{0};
  std::atomic<size_t> freed_receives_{0};
};

}  // namespace pinion::mpi::PINION_ABI
