// What the profile has counted, and its form in the statistics.
#pragma once

#include <atomic>

#include "base/counters.h"
#include "base/ticks.h"
#include "interpose/mpi/observe/profile.h"

namespace pinion::mpi {

constexpr size_t kPerformers = static_cast<size_t>(Performer::kNativeRequests) + 1;

// One thread's counts. Only that thread writes them, and any may read. A thread that ends leaves
// its table to the next that starts.
struct ProfileTable {
  struct Row {
    Counter calls;
    Counter bytes;
    Counter ticks;
  };

  // Null if there is no memory.
  static ProfileTable* for_this_thread();

  // A backtrace takes as long as many calls. So one is taken only when this much time in MPI has
  // gathered, and its site gets all of that. Each site's share comes out right on average.
  void sample_site(Call call);

  // The call that the thread is in. It began at `began`, which is 0 outside any.
  std::atomic<uint64_t> began{0};
  std::atomic<Call> call{};
  uintptr_t frame = 0;       // The address of that call's frame. A call with a lower one is nested.
  unsigned types_freed = 0;  // By all threads, when that call began.
  uint64_t unsampled_ticks = 0;
  uint64_t ticks_per_sample = UINT64_MAX;
  std::atomic<bool> is_taken{true};
  ProfileTable* next = nullptr;
  std::array<std::array<Row, kCalls.size()>, kPerformers> rows;
};

// The time from the end of MPI_Init to the start of MPI_Finalize is the run.
void note_start_of_run();
void note_end_of_run();

// As `more_statistics` gives it.
std::string describe_profile();

}  // namespace pinion::mpi
