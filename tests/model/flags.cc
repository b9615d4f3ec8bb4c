// Two ranks exchange values through flags, on one communicator and then on another that may get
// the same sets.

#include "tests/model/checker.h"

// NOLINTBEGIN(bugprone-suspicious-include)
#include "transport/collectives/flags.cc"
#include "transport/collectives/hierarchy.cc"
// NOLINTEND(bugprone-suspicious-include)

// The values here are short and contiguous.
void pinion::copy_long(std::byte*, const std::byte*, size_t) { std::abort(); }
void pinion::Layout::pack(uintptr_t, size_t, size_t, std::byte*) const { std::abort(); }

namespace pinion::model {
namespace {

using namespace transport;
using namespace transport::collectives;

constexpr std::array<Location, 2> kLocations{};
constexpr std::array<Peer, 2> kMembers{0, 1};
const std::array<Hierarchy, 2> hierarchies{Hierarchy(kLocations, 0), Hierarchy(kLocations, 1)};

class FlagsOnly : public NodeLane {
 public:
  FlagsOnly() : NodeLane({Reach::kNode, 0, 0, counters.bytes_sent_shm}) {}

  FlagSets* flags_of(Peer peer) override { return &sets_[peer]; }

 private:
  bool send(Peer, const Header&, const Buffer&, size_t, size_t) override { return false; }
  bool poll(Sink&) override { return false; }
  Exposure expose(Range, cache::Access) override { return {}; }
  Read read(Peer, RemoteMemory, const Exposure&, size_t, size_t, uint64_t) override { return {}; }
  void wake_peers(Clock::time_point) override {}
  void attend(Peer, uint64_t, Range) override {}
  bool prefers_packets(Peer, uint64_t, size_t) override { return false; }
  bool is_attended(Peer, uint64_t) override { return false; }
  uint64_t offer(Peer) override { return 0; }
  bool retract(Peer, uint64_t) override { return false; }
  bool claim(Peer, uint64_t) override { return false; }
  bool write(Peer, Range, RemoteMemory) override { return false; }

  std::array<FlagSets, 2> sets_;
};

class Exchanging : public Scenario {
  void run(int rank) override {
    for (auto& told : told_) {
      Flags flags;
      const int own = flags.claim(*lane_.flags_of(rank), hierarchies[rank]);
      flags.adopt(allgather(told, rank, own), lane_, kMembers.data(), hierarchies[rank]);
      for (uint64_t round = 1; round <= 3; ++round) exchange(flags, rank, round);
    }
    if (rank == 0) raise_for_others();
  }

  // As on a communicator without rank 1, whose allgather would not wait for that rank's last read.
  void raise_for_others() {
    Flags flags;
    flags.claim(*lane_.flags_of(0), hierarchies[0]);
    flags.begin_collective();
    flags.raise_size(1);
  }

  // In Pinion these are messages.
  static std::array<int, 2> allgather(std::array<std::atomic<int>, 2>& told, int rank, int set) {
    told[rank].store(set + 1, std::memory_order_release);
    while (told[1 - rank].load(std::memory_order_acquire) == 0) yield();
    return {told[0] - 1, told[1] - 1};
  }

  static void exchange(Flags& flags, int rank, uint64_t round) {
    flags.begin_collective();
    flags.raise(FlagSet::kUp, Buffer::of(&round, sizeof round));
    const Flag& other = flags.of(1 - rank, FlagSet::kUp);
    while (!flags.is_raised(other)) yield();
    uint64_t value = 0;
    std::memcpy(&value, other.value.data(), sizeof value);
    expect(other.size == sizeof value && value == round, "the value is this round's");
  }

  FlagsOnly lane_;
  std::array<std::array<std::atomic<int>, 2>, 2> told_{};
};

}  // namespace
}  // namespace pinion::model

int main(int argc, char** argv) {
  using namespace pinion::model;
  return check(argc, argv, {describe<Exchanging>("exchange", 2, Search::kRandom, 20000)});
}
