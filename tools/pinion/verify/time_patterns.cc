// The timed patterns.

#include <algorithm>
#include <array>
#include <functional>

#include "base/system.h"
#include "tools/pinion/verify/checks.h"
#include "tools/pinion/verify/protocol.h"

namespace pinion::verify {
namespace {

using Round = std::function<void()>;

constexpr std::array<size_t, 7> kSizes = {8, 64, 512, 4 * kKiB, 32 * kKiB, 256 * kKiB, 2 * kMiB};
constexpr size_t kRoom = 8 * kMiB;

// From malloc, as a program's buffers are, and so from the shared heap if there is one.
class Pages {
 public:
  char* data() {
    return &bytes_[round_up(address_of(bytes_.data()), page_size()) - address_of(bytes_.data())];
  }

 private:
  std::vector<char> bytes_ = std::vector<char>(kRoom + page_size(), 1);
};

class Timer {
 public:
  explicit Timer(const World& world) : world_(world) {}

  // Rank 0 and the first rank that is on its node, or is not.
  void time_pair(bool within_node) {
    const auto found =
        std::find_if(world_.nodes.begin() + 1, world_.nodes.end(),
                     [&](uint64_t node) { return (node == world_.nodes[0]) == within_node; });
    if (found == world_.nodes.end()) return;
    const int partner = found - world_.nodes.begin();
    if (world_.rank == 0 || world_.rank == partner) {
      group_ = within_node ? kWithinNode : kBetweenNodes;
      other_ = partner - world_.rank;
      for (const size_t size : kSizes) ping_pong(size);
      for (const size_t size : kSizes) stream(size);
    }
    world_.rest();
  }

  void time_collectives() {
    group_ = kCollectives;
    other_ = kAll;
    const World& w = world_;
    for (const size_t size : kSizes) {
      measure("MPI_Allreduce", size, 1,
              World::bound("MPI_Allreduce", out_.data(), in_.data(), size / sizeof(int), w.integer,
                           w.add, w.comm));
    }
    for (const size_t size : kSizes) {
      const auto from = [&](int root) {
        return World::bound("MPI_Bcast", out_.data(), size, w.byte, root, w.comm);
      };
      // The roots take turns, so that neither runs ahead.
      measure("MPI_Bcast", size, 2,
              [first = from(0), last = from(w.size - 1)] { first(), last(); });
    }
    for (const size_t size : kSizes) {
      if (size * w.size > kRoom) break;
      measure("MPI_Alltoall", size, 1,
              World::bound("MPI_Alltoall", out_.data(), size, w.byte, in_.data(), size, w.byte,
                           w.comm));
    }
  }

 private:
  static constexpr int kAll = -1;

  auto send(const void* data, size_t size) const {
    return World::bound("MPI_Send", data, size, world_.byte, other_, 0, world_.comm);
  }
  auto receive(void* data, size_t size) const {
    return World::bound("MPI_Recv", data, size, world_.byte, other_, 0, world_.comm,
                        world_.no_status);
  }

  // A rank sends back what it has received, so the data is never in the other core already.
  void ping_pong(size_t size) {
    measure(
        "ping-pong", size, 2,
        [leads = world_.rank == 0, out = send(in_.data(), size), in = receive(in_.data(), size)] {
          if (leads) out();
          in();
          if (!leads) out();
        });
  }

  // Windows of nonblocking messages one way, each with an empty answer.
  void stream(size_t size) {
    const size_t window = std::min<size_t>(64, kRoom / size);
    const bool leads = world_.rank == 0;
    std::vector<char> requests(window * world_.handle_size);
    const auto start = [&](size_t index) {
      return World::bound(leads ? "MPI_Isend" : "MPI_Irecv",
                          (leads ? out_ : in_).data() + index * size, size, world_.byte, other_, 0,
                          world_.comm, &requests[index * world_.handle_size]);
    };
    std::vector<decltype(start(0))> starts;
    starts.reserve(window);
    for (size_t index = 0; index < window; ++index) starts.push_back(start(index));
    const auto wait = World::bound("MPI_Waitall", window, requests.data(), world_.no_status);
    const auto answer = send(out_.data(), 0);
    const auto hear = receive(in_.data(), 0);
    measure("stream", size, window, [&] {
      for (const auto& each : starts) each();
      wait();
      leads ? hear() : answer();
    });
  }

  // Rank 0's value, on all that take part.
  uint64_t agreed(uint64_t value) const {
    if (other_ == kAll) {
      World::call("MPI_Bcast", &value, sizeof value, world_.byte, 0, world_.comm);
      World::call("MPI_Barrier", world_.comm);
    } else {
      world_.rank == 0 ? send(&value, sizeof value)() : receive(&value, sizeof value)();
    }
    return value;
  }

  // A round has that many operations.
  void measure(const char* pattern, size_t size, size_t operations, const Round& round) const {
    constexpr uint64_t kBatchNanoseconds = 5'000'000;
    const auto batch = [&](uint64_t rounds) -> uint64_t {
      const Clock::time_point start = Clock::now();
      for (uint64_t done = 0; done < rounds; ++done) round();
      return agreed(std::chrono::nanoseconds(Clock::now() - start).count());
    };
    if (world_.rank == 0) say({kStep, std::string("the timing of ") + pattern});
    batch(2);  // These connect and register.
    uint64_t rounds = 1;
    while (batch(rounds) < kBatchNanoseconds) rounds *= 2;
    std::array<uint64_t, 7> times{};
    for (uint64_t& time : times) time = batch(rounds);
    std::ranges::sort(times);
    const double each = static_cast<double>(times[times.size() / 2]) / rounds / operations;
    if (world_.rank == 0)
      say({kTiming, group_, pattern, std::to_string(size), std::to_string(each)});
  }

  const World& world_;
  Pages out_;
  Pages in_;
  const char* group_ = nullptr;
  int other_ = kAll;
};

}  // namespace

void time_patterns(const World& world) {
  Timer timer(world);
  timer.time_pair(true);
  timer.time_pair(false);
  timer.time_collectives();
}

}  // namespace pinion::verify
