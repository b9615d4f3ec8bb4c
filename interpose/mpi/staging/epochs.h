// The bounce buffers of one-sided calls and of split file accesses, which last until a later call
// on the window or file completes the operation. Thread-safe.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <vector>

#include "base/immortal.h"
#include "interpose/mpi/runtime/errors.h"
#include "interpose/mpi/staging/bounce_buffers.h"

namespace pinion::mpi::PINION_ABI {

class Epochs {
 public:
  bool empty() const { return !in_use_.load(std::memory_order_acquire); }

  // Bounce buffers that are not `owned` belong to a request, which may complete first.
  void add(uint64_t object, int target, const std::shared_ptr<BounceBuffers>& bounce_buffers,
           bool owned) {
    const std::lock_guard guard(mutex_);
    std::vector<Entry>& entries = by_object_[object];
    if (entries.size() == entries.capacity()) {
      std::erase_if(entries, [](const Entry& entry) { return entry.bounce_buffers.expired(); });
    }
    entries.push_back({++serial_, target, bounce_buffers, owned ? bounce_buffers : nullptr});
    in_use_ = true;
  }

  // Runs `synchronize`, which is true if it completed the operations on `target`, or on all
  // targets, and delivers those that had been issued before. Another thread may be doing the same.
  template <class Synchronize>
  std::optional<Failure> complete(uint64_t object, std::optional<int> target,
                                  Synchronize synchronize) {
    std::unique_lock guard(mutex_);
    const uint64_t issued = serial_;
    guard.unlock();
    if (!synchronize()) return std::nullopt;
    guard.lock();
    std::optional<Failure> failure;
    const auto left = by_object_.try_emplace(object).first;
    std::erase_if(left->second, [&](const Entry& entry) {
      if (entry.serial > issued || entry.target != target.value_or(entry.target)) return false;
      const std::shared_ptr<BounceBuffers> bounce_buffers = entry.bounce_buffers.lock();
      if (auto own_failure = bounce_buffers ? bounce_buffers->deliver() : std::nullopt)
        failure = own_failure;
      return true;
    });
    if (left->second.empty()) by_object_.erase(left);
    in_use_ = !by_object_.empty();
    return failure;
  }

 private:
  struct Entry {
    uint64_t serial;
    int target;
    std::weak_ptr<BounceBuffers> bounce_buffers;
    std::shared_ptr<BounceBuffers> owner;
  };

  std::mutex mutex_;
  std::map<uint64_t, std::vector<Entry>> by_object_;
  uint64_t serial_ = 0;
  std::atomic<bool> in_use_{false};
};

inline constinit Immortal<Epochs> epochs;

// Runs a call of the native MPI's that completes the operations of a window or a file, on `target`
// or on all targets.
template <class Object, class Synchronize>
int end_epoch(Call call, Object object, std::optional<int> target, Synchronize synchronize) {
  if (epochs->empty()) return synchronize();
  int error = kSuccess;
  const auto failure =
      epochs->complete(key_of(object), target, [&] { return (error = synchronize()) == kSuccess; });
  return failure ? raise_error(call, object, error_for(*failure)) : error;
}

}  // namespace pinion::mpi::PINION_ABI
