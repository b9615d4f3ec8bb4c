// The native MPI's requests within an array that the program gave to a wait or a test.
//
// The native MPI is asked about an array of only these. Indices and statuses that go back to the
// program are those of its own array.
#pragma once

#include <span>
#include <vector>

#include "interpose/mpi/native/native.h"
#include "interpose/mpi/requests/walks.h"

namespace pinion::mpi::PINION_ABI {

inline Status* status_at(Status* statuses, size_t i) {
  return is_wanted(statuses) ? statuses + i : statuses;
}

class NativeRequests {
 public:
  // Unless it `retires` them, as for the MPI_Request_get_status calls, they are only reported.
  NativeRequests(std::span<RequestHandle> programs, bool retires)
      : programs_(programs), retires_(retires) {}

  void add(size_t place) {
    places_.push_back(place);
    handles_.push_back(programs_[place]);
  }

  bool empty() const { return handles_.empty(); }
  int error() const { return error_; }

  // Three ways to complete them all. The last two are true once that is done, or one has failed.
  // Open MPI reports some errors only with statuses and some only without, so it gets none if the
  // program wants none.
  void wait_for_all(bool wants_statuses);
  bool test_all(bool wants_statuses);
  // For a wait. MPI_Testall will not do there, since that of MPICH 4.0 fails on partitioned
  // requests, and on generalized ones beside collectives.
  bool test_in_turn();

  // For a test that fails for other requests' sake. False if one of these has failed.
  bool advance(Comm private_comm);

  // After any of those four.
  void report_all(Status* statuses) const;

  // True if one has completed or failed.
  bool test_any(int& index, Status* status);
  // Returns how many have completed.
  int test_some(int* indices, Status* statuses);
  // As of the last of those two tests.
  bool has_active() const { return has_active_ && !empty(); }

 private:
  int size() const { return handles_.size(); }
  Status* room_for_statuses();
  int ask_some(int& completed, int* indices, Status* statuses);
  void copy_back(size_t i) { programs_[places_[i]] = handles_[i]; }
  void copy_back();

  const std::span<RequestHandle> programs_;
  const bool retires_;
  std::vector<int> places_;  // In the program's array.
  std::vector<RequestHandle> handles_;
  std::vector<Status> statuses_;
  TestsInTurn<int> pending_;
  WalkPace pace_;
  bool tested_ = false;
  bool all_done_ = false;
  bool has_active_ = true;
  int error_ = kSuccess;
};

}  // namespace pinion::mpi::PINION_ABI
