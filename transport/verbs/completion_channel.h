// The completion channels of a rank's rails: how their adapters wake a progress thread.
#pragma once

#include <atomic>

#include "transport/lane.h"
#include "transport/verbs/adapter.h"

namespace pinion::transport::verbs {

class CompletionChannels final : public AdapterEvents {
 public:
  // Which completion raises the next event: that of a packet whose sender asked for it, or any.
  enum class Arming : uint8_t { kOff, kSolicited, kAny };

  static constexpr size_t kMostChannels = 2;

  static Result<std::unique_ptr<CompletionChannels>> open(const Library& verbs);

  // Null, with errno, on failure. The adapter must outlast this object.
  ibv_comp_channel* add(const Adapter& adapter);
  // Names a rail's queues, which must outlast the threads that wait here.
  void serve(ibv_cq& packets, ibv_cq& datagrams) { queues_.push_back({&packets, &datagrams}); }

  // These three need the engine's lock. `widen` changes kSolicited to kAny.
  void arm(Arming wanted);
  void widen() {
    if (arming_.load(std::memory_order_relaxed) == Arming::kSolicited) arm(Arming::kAny);
  }
  // A packet is waiting for a credit or a slot, and the program may leave MPI before it has gone.
  void note_backlog();

  bool wait(Clock::duration longest) override;
  void interrupt() override;
  bool take_backlog_mark() override { return backlog_mark_.exchange(false); }

 private:
  struct Queues {
    ibv_cq* packets;
    ibv_cq* datagrams;
  };

  CompletionChannels(const Library& verbs, Descriptor interruption)
      : verbs_(verbs), interruption_(std::move(interruption)) {}

  const Library& verbs_;
  Descriptor interruption_;
  std::vector<Owned<ibv_comp_channel>> channels_;
  std::vector<Queues> queues_;
  std::atomic<Arming> arming_{Arming::kOff};
  std::atomic<bool> backlog_mark_{false};
};

}  // namespace pinion::transport::verbs
