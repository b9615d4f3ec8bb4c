// Under PINION_CHECK: the program's requests, whoever made their handles. Thread-safe.
//
// A handle does not name one request. The native MPIs give the same one to every send that was over
// at once, so the first wait for it ends the checked buffers of all. And another thread may get a
// handle that a wait has just freed, so a call asks only for the requests that are older than
// itself.
#pragma once

#include <map>

#include "interpose/mpi/observe/blocked_calls.h"
#include "interpose/mpi/observe/checked_buffer.h"

namespace pinion::mpi::PINION_ABI {

class WatchedRequests {
 public:
  struct Watched {
    check::Site site;  // Of its last start.
    bool persistent = false;
    bool active = false;
    std::vector<BufferCheck> plans;  // Of a persistent one.
    CheckedBuffers buffers;
    PendingOperations operations;
    // A wait for its handle has ended its checked buffers, and those of all before it.
    bool swept = false;
  };
  using Moment = uint64_t;

  Moment now() const { return added_; }

  void add(RequestHandle handle, Watched request) {
    const std::lock_guard guard(mutex_);
    all_[{key_of(handle), added_++}] = std::move(request);
  }

  // Calls `act(Watched&, bool is_latest)` for the latest and those that may have checked buffers.
  // `ending` then forgets the latest, and the checked buffers of all. `act` runs under the lock, so
  // that no thread leaves its wait while another still reads its buffer; it must not call the
  // native MPI.
  template <class Act>
  void visit(RequestHandle handle, Moment before, bool ending, Act act) {
    const std::lock_guard guard(mutex_);
    const auto first = all_.lower_bound({key_of(handle), 0});
    const auto end = all_.lower_bound({key_of(handle), before});
    if (first == end) return;
    const auto latest = std::prev(end);
    act(latest->second, true);
    for (auto at = latest; at != first && !(--at)->second.swept;) {
      act(at->second, false);
      if (ending) at->second.buffers.clear();
      at->second.swept = ending;
    }
    if (ending) all_.erase(latest);
  }

  template <class Visit>
  void for_each(Visit visit) {
    const std::lock_guard guard(mutex_);
    for (const auto& [key, request] : all_) visit(request);
  }

  std::list<Watched> take_all() {
    const std::lock_guard guard(mutex_);
    std::list<Watched> left;
    for (auto& [key, request] : std::exchange(all_, {})) left.push_back(std::move(request));
    return left;
  }

 private:
  std::mutex mutex_;
  std::atomic<Moment> added_{0};
  std::map<std::pair<uint64_t, Moment>, Watched> all_;
};

// Never destroyed: programs call MPI from their own destructors.
inline WatchedRequests& watched_requests() {
  static auto& instance = *new WatchedRequests;
  return instance;
}

}  // namespace pinion::mpi::PINION_ABI
