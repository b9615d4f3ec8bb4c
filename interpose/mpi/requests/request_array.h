// An array of requests that mixes Pinion's with the native MPI's, for one wait or test call.
//
// Each `try_` call looks once, without driving the engine, and is true when the MPI call has its
// answer. A look that finds nothing new does not walk the array.
#pragma once

#include <array>

#include "interpose/mpi/requests/native_requests.h"
#include "interpose/mpi/requests/wait.h"

namespace pinion::mpi::PINION_ABI {

class RequestArray {
 public:
  // The MPI_Request_get_status calls report requests as complete, but do not retire them.
  enum class Purpose { kWait, kTest, kReport };

  RequestArray(int count, RequestHandle* handles, Purpose purpose);

  // Whether the native MPI can have the whole call. If not, the rest of the class may be used.
  bool leave_to_native(Call call) {
    // A bad count is the native MPI's to report.
    if (native.has(call) && !has_own_ && (handles_.empty() || !must_poll_native_requests()))
      return true;
    if (has_native_) list_native();
    return false;
  }

  // Before a wait for all of them. `native_drives_engine` lets the native MPI wait for its own.
  void begin_wait_for_all(bool native_drives_engine, const Status* statuses);
  bool try_all(const Status* statuses);
  // One of these two follows, as the last `try_all` was true or false.
  void complete_all(Status* statuses);
  void advance_all(Status* statuses);

  bool try_any(int& index, Status* status);
  bool try_some(int& completed, int* indices, Status* statuses);

  // The call's return value. It runs the error handler, so it comes last.
  int result(Call call, bool errors_in_statuses) const;

 private:
  bool is_active(size_t i) const { return own_[i] != nullptr && own_[i]->active; }
  void list_native();
  bool is_walk_due();
  int complete(size_t i, Status* status);

  std::span<RequestHandle> handles_;
  const Purpose purpose_;
  std::array<Request*, 128> few_;  // Saves most calls an allocation.
  std::vector<Request*> many_;
  std::span<Request*> own_;  // By place. Null for those that are not Pinion's.
  NativeRequests native_;
  bool has_own_ = false;
  bool has_tasks_ = false;
  bool has_sends_ = false;
  bool has_native_ = false;
  Outcome first_failure_;

  // For all.
  size_t first_pending_ = 0;
  TestsInTurn<Request*> tasks_;  // Nonblocking I/O advances only while it is tested.

  // For any, or some.
  bool has_active_ = false;
  std::optional<uint64_t> changes_at_walk_;
  WalkPace pace_;
};

}  // namespace pinion::mpi::PINION_ABI
