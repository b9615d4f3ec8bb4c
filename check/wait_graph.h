// Decides from what the blocked ranks say whether some of them are deadlocked.
//
// Such a set is closed: every operation that a member waits for involves members only, so no rank
// that is merely slow can end the wait. What is left to rule out is data still on its way between
// them. So they must have been blocked together for long enough for all of that to arrive.
#pragma once

#include <map>
#include <vector>

#include "base/system.h"
#include "check/collective_call.h"
#include "check/finding.h"

namespace pinion::check {

struct Operation {
  enum class Kind : uint8_t { kSend, kReceive, kCollective };
  static constexpr int kAny = -1;

  Kind kind = Kind::kSend;
  uint64_t context = 0;
  int peer = kAny;      // In MPI_COMM_WORLD. kAny stands for the members.
  int tag = 0;          // Or kAny.
  uint64_t number = 0;  // The bytes of a send, or a collective's number.
};

struct Wait {
  std::vector<Operation> operations;
  Exhibit exhibit;
};

// Of a rank that can do nothing until one of its waits ends.
struct BlockedRank {
  std::string encode() const;
  static std::optional<BlockedRank> decode(std::string_view bytes);

  int rank = 0;
  uint64_t serial = 0;  // It changes when a call ends.
  std::vector<Wait> waits{};
  std::vector<Operation> pending{};                // All of its sends and receives, awaited or not.
  std::vector<CollectiveCall> collectives{};       // The last few of each communicator.
  std::map<uint64_t, std::vector<int>> members{};  // By context, for the operations with kAny.
};

class WaitGraph {
 public:
  // How often a blocked rank must speak.
  static constexpr Clock::duration kPeriod = std::chrono::milliseconds(500);

  struct Deadlock {
    std::vector<int> ranks;
    std::string mismatch;  // If collective calls that differ are the cause.
  };

  // Longer periods suit larger jobs.
  explicit WaitGraph(Clock::duration period = kPeriod) : period_(period) {}

  void add(BlockedRank blocked, Clock::time_point now);
  std::optional<Deadlock> find_deadlock(Clock::time_point now) const;
  const BlockedRank& at(int rank) const { return ranks_.at(rank).blocked; }

 private:
  struct Entry {
    BlockedRank blocked;
    Clock::time_point first_heard;
    Clock::time_point last_heard;
  };
  using Suspects = std::map<int, const Entry*>;

  static bool may_go_on(const BlockedRank& blocked, const Suspects& suspects,
                        std::string& mismatch);
  static uint64_t bytes_on_their_way(const Suspects& suspects);

  const Clock::duration period_;
  std::map<int, Entry> ranks_;
};

}  // namespace pinion::check
