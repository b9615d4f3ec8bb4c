// An array of requests that mixes Pinion's with the native MPI's, as the wait and test calls get
// it.
//
// Each `try_` call looks once, without driving the engine, and is true when the MPI call has its
// answer. The native MPI is asked about a copy of the array with null in place of Pinion's handles.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "interpose/mpi/requests/requests.h"

namespace pinion::mpi::PINION_ABI {

class RequestArray {
 public:
  // Completed requests are retired, or for the MPI_Request_get_status calls, only reported.
  enum class Effect { kRetire, kReport };

  RequestArray(int count, RequestHandle* handles, Effect effect);

  bool has_own() const { return has_own_; }

  // The caller will wait for all of them.
  void attend();

  // For a wait, where the native MPI drives the engine meanwhile: has it complete all of its own.
  void wait_for_native(Status* statuses);

  bool try_all(Status* statuses);
  // For a wait, before `try_all`: completes those of the native MPI's that are done, and is true
  // when that is all of them. Some advance only while they are tested. MPI_Testall will not do,
  // since that of MPICH 4.0 fails on partitioned requests, and on generalized ones beside
  // collectives.
  bool try_each_of_native(Status* statuses);
  bool try_any(int& index, Status* status);
  bool try_some(int& completed, int* indices, Status* statuses);

  // The call's return value. It runs the error handler, so it comes last.
  int result(Call call, bool errors_in_statuses) const;

 private:
  bool is_active(size_t i) const { return own_[i] != nullptr && own_[i]->active; }
  bool is_done(size_t i) const { return is_active(i) && own_[i]->done(); }
  int complete(size_t i, Status* status);
  void copy_back();

  // Nonblocking I/O advances only while it is tested, so it must be while others are pending.
  void advance_staged();
  void advance_native(Status* statuses);

  bool try_native_all(Status* statuses);
  int ask_native_all(int* flag, Status* statuses);
  int ask_native_any(int* index, int* flag, Status* status);
  int ask_native_some(int* completed, int* indices, Status* statuses);

  std::span<RequestHandle> handles_;
  const Effect effect_;
  std::array<Request*, 128> few_;  // Saves most calls an allocation.
  std::vector<Request*> many_;
  std::span<Request*> own_;            // Null for the native MPI's.
  std::vector<RequestHandle> native_;  // Empty if the native MPI has none.
  std::vector<bool> completed_;        // Of those, by `try_each_of_native`.
  bool has_own_ = false;
  bool has_staged_ = false;
  bool has_operations_ = false;
  bool native_done_ = false;
  size_t first_pending_ = 0;
  int native_error_ = kSuccess;
  Outcome first_failure_;
};

}  // namespace pinion::mpi::PINION_ABI
