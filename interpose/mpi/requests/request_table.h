// Pinion's requests, by the handles that the program has for them.
//
// A handle is a persistent request of the native MPI's that is never started, so the Fortran
// bindings can convert it like any other. Some are kept for reuse, and the rest go back: MPICH has
// only about a quarter of a million.
#pragma once

#include <atomic>
#include <vector>

#include "base/immortal.h"
#include "base/pointer_map.h"
#include "interpose/mpi/requests/request.h"

namespace pinion::mpi::PINION_ABI {

class RequestTable {
 public:
  using Lifetime = Request::Lifetime;

  RequestTable() = default;
  RequestTable(const RequestTable&) = delete;
  RequestTable& operator=(const RequestTable&) = delete;
  ~RequestTable();

  // Null for a request of the native MPI's.
  Request* find(RequestHandle handle) const PINION_NEEDS_LOCK {
    engine_lock.assert_held();
    Request* request = by_handle_.find(key_of(handle));
    return request && request->lifetime != Lifetime::kSpare ? request : nullptr;
  }

  // A request that is not started yet.
  Request& create(Lifetime lifetime = Lifetime::kOnce) PINION_WITHOUT_LOCK;

  // The same for the short way, provided that there is a spare one.
  bool has_spare() const PINION_NEEDS_LOCK { return spare_ != nullptr; }
  Request& take_spare() PINION_NEEDS_LOCK {
    engine_lock.assert_held();
    Request& request = *std::exchange(spare_, spare_->next_spare);
    --spares_;
    request.lifetime = Lifetime::kOnce;
    return request;
  }

  // The request of Lifetime::kShared, or null.
  const Request* completed_send() const PINION_NEEDS_LOCK { return completed_send_; }
  void make_completed_send() PINION_WITHOUT_LOCK;
  void free_completed_send() PINION_WITHOUT_LOCK;

  // Gives the program a new request, or if that has failed to start, raises its error.
  int hand_over(Call call, Request& request, RequestHandle& handle) PINION_WITHOUT_LOCK;

  // Ends a request that is done, as a wait does. Unless it is persistent, it is then gone and
  // `handle` is null.
  [[gnu::always_inline]] Outcome retire(Request& request, RequestHandle& handle, Status* status)
      PINION_WITHOUT_LOCK {
    if (request.lifetime == Lifetime::kShared) {
      handle = native.no_request;
      set_status(status, kAnySource, kAnyTag, 0);
      return {};
    }
    const Outcome outcome = request.finish(status);
    request.active = false;
    if (request.lifetime == Lifetime::kOnce) {
      handle = native.no_request;
      recycle(request);
    }
    return outcome;
  }

  // Lets a request run to its end although the program will not ask about it again.
  void abandon(Request& request) PINION_WITHOUT_LOCK;

  // Ends the abandoned requests that are done.
  void reap() PINION_WITHOUT_LOCK;

  // The same, but so seldom that each call costs little however many there are.
  void reap_now_and_then() PINION_WITHOUT_LOCK;

  // Whether an abandoned receive gets its data only when it is reaped.
  bool awaits_deliveries() const { return late_deliveries_.load(std::memory_order_relaxed) > 0; }
  bool has_abandoned_receives() const {
    return abandoned_receives_.load(std::memory_order_relaxed) > 0;
  }
  // Whether an abandoned request may be left on that communicator.
  bool has_abandoned_on(uint64_t context) const PINION_NEEDS_LOCK;

  // Before freeing the communicator that the handles were made on.
  void free_spare_handles() PINION_WITHOUT_LOCK;

 private:
  // More than a program with many neighbours has pending in a step.
  static constexpr size_t kMostSpares = 8192;

  [[gnu::always_inline]] void recycle(Request& request) PINION_WITHOUT_LOCK {
    if (!std::exchange(request.took_short_way, false)) clear(request);
    request.direction = Direction::kSend;
    EngineGuard guard;
    if (spares_ == kMostSpares) [[unlikely]] {
      guard.unlock();
      return destroy(request);
    }
    ++spares_;
    request.lifetime = Lifetime::kSpare;
    request.next_spare = std::exchange(spare_, &request);
  }

  static void clear(Request& request) PINION_WITHOUT_LOCK;
  void destroy(Request& request) PINION_WITHOUT_LOCK;
  void end_abandoned(Request& request) PINION_WITHOUT_LOCK;

  PointerMap<Request> by_handle_ PINION_GUARDED;  // It owns them.
  Request* spare_ PINION_GUARDED = nullptr;
  size_t spares_ PINION_GUARDED = 0;
  Request* completed_send_ PINION_GUARDED = nullptr;
  std::vector<Request*> abandoned_ PINION_GUARDED;
  size_t reap_at_ PINION_GUARDED = 0;
  size_t calls_since_reaping_ PINION_GUARDED = 0;
  int reaping_threads_ PINION_GUARDED = 0;  // Each has taken some of `abandoned_` away.
  std::atomic<size_t> late_deliveries_{0};
  std::atomic<size_t> abandoned_receives_{0};
};

inline constinit Immortal<RequestTable> requests;

}  // namespace pinion::mpi::PINION_ABI
