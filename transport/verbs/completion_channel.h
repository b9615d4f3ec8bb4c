// The completion channel of a rank's completion queues: how the adapter wakes a progress thread.
#pragma once

#include <atomic>

#include "transport/lane.h"
#include "transport/verbs/adapter.h"

namespace pinion::transport::verbs {

class CompletionChannel final : public AdapterEvents {
 public:
  // Which completion raises the next event: that of a packet whose sender asked for it, or any.
  enum class Arming : uint8_t { kOff, kSolicited, kAny };

  static Result<std::unique_ptr<CompletionChannel>> open(const Adapter& adapter);

  ibv_comp_channel& get() const { return *channel_; }

  // Names the queues, which must outlast the threads that wait here.
  void serve(ibv_cq& packets, ibv_cq& datagrams);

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
  CompletionChannel(const Library& verbs, Owned<ibv_comp_channel> channel, Descriptor interruption)
      : verbs_(verbs), channel_(std::move(channel)), interruption_(std::move(interruption)) {}

  const Library& verbs_;
  Owned<ibv_comp_channel> channel_;
  Descriptor interruption_;
  ibv_cq* packets_ = nullptr;
  ibv_cq* datagrams_ = nullptr;
  std::atomic<Arming> arming_{Arming::kOff};
  std::atomic<bool> backlog_mark_{false};
};

}  // namespace pinion::transport::verbs
