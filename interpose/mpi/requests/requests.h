// Pinion's requests, and the handles by which the program knows them.
//
// A handle is a persistent request of the native MPI's that is never started, so the Fortran
// bindings can convert it like any other. Handles are pooled. Calls take the engine's lock unless
// they say so.
#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <optional>
#include <vector>

#include "base/engine_lock.h"
#include "base/pointer_map.h"
#include "interpose/mpi/p2p/operation.h"
#include "interpose/mpi/p2p/plain_receive.h"
#include "interpose/mpi/staging/native_task.h"

namespace pinion::mpi::PINION_ABI {

struct alignas(kCacheLine) Request {
  enum class Kind : uint8_t {
    kSpare,
    kSent,  // The one request of all the sends that were over at their start. It never changes.
    kPlain,
    kOperation,
    kStaged,
  };

  // Of the last two kinds.
  void start() {
    active = true;
    main ? main->start() : staged->start();
  }

  [[gnu::always_inline]] bool done() {
    return kind == Kind::kPlain ? plain.done() : kind == Kind::kSent || is_over();
  }
  Outcome finish(Status* status) {
    return kind == Kind::kPlain ? plain.finish(status) : finish_other(status);
  }
  void cancel();
  // The caller will wait until it is done.
  void attend() {
    if (kind == Kind::kOperation && active) (send_half ? send_half : main)->attend_now();
  }
  bool receives() const { return kind == Kind::kPlain || (main && main->receives()); }
  bool delivers_late() const {
    return main ? main->delivers_late() : staged && staged->delivers_late();
  }

  RequestHandle handle{};
  Kind kind = Kind::kSpare;
  bool persistent = false;
  bool active = false;
  Request* next_spare = nullptr;
  PlainReceive plain;
  std::optional<Operation> main;
  std::unique_ptr<StagedRequest> staged;
  std::optional<Operation> send_half;  // Of MPI_Isendrecv.

 private:
  bool is_over() {
    return main ? main->done() && (!send_half || send_half->done()) : staged->done();
  }
  Outcome finish_other(Status* status);
};

class Requests {
 public:
  Requests(EngineLock& lock, const Comm& private_comm) : lock_(lock), private_comm_(private_comm) {}
  Requests(const Requests&) = delete;
  Requests& operator=(const Requests&) = delete;

  void free_spare_handles();

  void make_sent_request();
  // Null under PINION_CHECK, and once the spare handles have been freed.
  const Request* sent() const { return sent_; }

  // Null if that needs a new handle, which `create` makes. Needs the engine's lock.
  Request* create_plain() {
    Request* request = pop_spare();
    if (request == nullptr) return nullptr;
    request->kind = Request::Kind::kPlain;
    request->active = true;
    return request;
  }

  // Not started yet.
  Request& create(Plan&& plan);
  Request& create(std::unique_ptr<StagedRequest> staged);

  // Gives the program a new request with one operation, or the error with which that began.
  int hand_over(Call call, Request& request, RequestHandle& handle) {
    handle = request.handle;
    return request.main->failed() ? retire(request, handle, status_ignore()).raise(call) : kSuccess;
  }

  // Null for a request of the native MPI's. Needs the engine's lock.
  Request* find(RequestHandle handle) const {
    Request* request = by_handle_.find(key_of(handle));
    return request && request->kind != Request::Kind::kSpare ? request : nullptr;
  }

  // Ends a request that is done, as a wait does: unless it is persistent, `handle` becomes null.
  [[gnu::always_inline]] Outcome retire(Request& request, RequestHandle& handle, Status* status) {
    if (request.kind > Request::Kind::kPlain) return retire_other(request, handle, status);
    handle = native.no_request;
    if (request.kind == Request::Kind::kSent) {
      set_status(status, kAnySource, kAnyTag, 0);
      return {};
    }
    const Outcome outcome = request.plain.finish(status);
    push_spare(request);
    return outcome;
  }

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

  // Whether one of those on that communicator may be left. Needs the engine's lock.
  bool has_abandoned_on(uint64_t context) const;

 private:
  // Needs the engine's lock.
  Request* pop_spare() { return spare_ ? std::exchange(spare_, spare_->next_spare) : nullptr; }

  [[gnu::always_inline]] void push_spare(Request& request) {
    request.active = false;
    const std::lock_guard guard(lock_);
    request.kind = Request::Kind::kSpare;
    request.next_spare = std::exchange(spare_, &request);
  }

  Request& take_spare(Request::Kind kind);
  Outcome retire_other(Request& request, RequestHandle& handle, Status* status);
  Request* add_request();
  void recycle(Request& request);

  EngineLock& lock_;
  const Comm& private_comm_;
  std::deque<Request> all_;
  PointerMap<Request> by_handle_;
  Request* spare_ = nullptr;
  Request* sent_ = nullptr;
  std::vector<Request*> abandoned_;
  size_t reap_at_ = 0;
  int reaping_threads_ = 0;  // Each has taken some of `abandoned_` away.
  std::atomic<size_t> late_deliveries_{0};
  std::atomic<size_t> freed_receives_{0};
};

}  // namespace pinion::mpi::PINION_ABI
