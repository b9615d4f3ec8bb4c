// The shared receive queue, with as many buffers as the connections' windows need.
#pragma once

#include <span>
#include <vector>

#include "transport/verbs/adapter.h"
#include "transport/verbs/credits.h"

namespace pinion::transport::verbs {

class ReceiveQueue {
 public:
  static constexpr size_t kMostAtOnce = 16;

  static Result<std::unique_ptr<ReceiveQueue>> open(const Adapter& adapter, size_t most_slots,
                                                    size_t peers);

  ibv_srq& get() const { return *queue_; }
  const std::byte* at(size_t slot) const { return chunks_[slot / kChunk].at(slot % kChunk); }
  // Posts at most kMostAtOnce slots again.
  bool post(std::span<const size_t> slots);

  // As in Windows. The buffers are posted before the peer hears of its credits.
  void open(Window& window) {
    windows.open(window);
    provide();
  }
  uint32_t hand_back(Window& window) {
    const uint32_t credits = windows.hand_back(window);
    if (posted_ < windows.needed()) [[unlikely]]
      provide();
    return credits;
  }

  Windows windows;

 private:
  static constexpr size_t kChunk = 128;  // Slots in one registration.

  ReceiveQueue(const Adapter& adapter, size_t most_slots, size_t peers)
      : windows(most_slots, peers), adapter_(adapter), most_slots_(most_slots) {}
  std::optional<Failure> add_chunk();
  void provide();

  const Adapter& adapter_;
  const size_t most_slots_;
  size_t posted_ = 0;
  std::vector<Slots> chunks_;
  Owned<ibv_srq> queue_{nullptr, nullptr};
};

}  // namespace pinion::transport::verbs
