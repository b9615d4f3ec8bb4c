// The threads that find deadlocks. A blocked rank cannot use MPI, so they talk by TCP.
//
// One rank is the judge. The thread of each rank that has been blocked for a while tells it so,
// again and again. A job that never waits that long makes no connection.
#pragma once

#include <functional>

#include "base/stop_signal.h"
#include "check/wait_graph.h"

namespace pinion::check {

// Plain data, which the ranks exchange at the start.
struct JudgeAddress {
  std::array<char, 72> host{};
  uint64_t port = 0;
  uint64_t secret = 0;  // A connection without it is dropped.
};

// A listening socket, made before the ranks exchange its address.
struct Court {
  // Unless other machines have to reach it, it is on the loopback interface.
  static Result<Court> open(bool for_other_machines);

  Descriptor socket;
  JudgeAddress address;
};

std::array<char, 72> own_host_name();

class DeadlockWatch {
 public:
  // Gives this rank's state if it is blocked. It is called on another thread.
  using Look = std::function<std::optional<BlockedRank>()>;

  // Only the judge has a `court`. After a deadlock has been reported, `end_job` is called on each
  // rank that is part of it.
  DeadlockWatch(const JudgeAddress& judge, Descriptor court, int ranks, Look look,
                std::function<void()> end_job);
  ~DeadlockWatch();

 private:
  void testify();
  // True if the judge says that the job is to end.
  bool tell_judge(const BlockedRank& blocked) const;
  void judge();
  std::optional<BlockedRank> hear(const Descriptor& witness) const;

  const JudgeAddress judge_;
  const Descriptor court_;
  const Clock::duration period_;
  const Look look_;
  const std::function<void()> end_job_;
  StopSignal stop_;
  std::optional<Thread> witness_thread_;
  std::optional<Thread> judge_thread_;
};

}  // namespace pinion::check
