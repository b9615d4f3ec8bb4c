#include "transport/verbs/receive_queue.h"

#include <array>

#include "base/log.h"
#include "transport/verbs/record.h"

namespace pinion::transport::verbs {

Result<std::unique_ptr<ReceiveQueue>> ReceiveQueue::open(const Adapter& adapter, size_t most_slots,
                                                         size_t peers) {
  std::unique_ptr<ReceiveQueue> made(new ReceiveQueue(adapter, most_slots, peers));
  made->queue_ = adapter.create_srq(most_slots);
  if (!made->queue_) return Failure::from_errno("cannot make a shared receive queue");
  while (made->posted_ < std::min(most_slots, 2 * kChunk)) {
    if (auto failure = made->add_chunk()) return *failure;
  }
  return made;
}

bool ReceiveQueue::post(std::span<const size_t> slots) {
  std::array<ibv_sge, kMostAtOnce> elements;
  std::array<ibv_recv_wr, kMostAtOnce> requests;
  for (size_t i = 0; i < slots.size(); ++i) {
    elements[i] = chunks_[slots[i] / kChunk].element(slots[i] % kChunk, kSlotSize);
    requests[i] = {slots[i], i + 1 < slots.size() ? &requests[i + 1] : nullptr, &elements[i], 1};
  }
  ibv_recv_wr* rejected = nullptr;
  return slots.empty() || ibv_post_srq_recv(queue_.get(), requests.data(), &rejected) == 0;
}

std::optional<Failure> ReceiveQueue::add_chunk() {
  const size_t end = std::min(posted_ + kChunk, most_slots_);
  auto slots = adapter_.create_slots(end - posted_, kSlotSize);
  if (!slots) return slots.failure();
  chunks_.push_back(std::move(*slots));
  for (; posted_ < end; ++posted_) {
    if (!post({&posted_, 1})) return Failure::from_errno("cannot fill the shared receive queue");
  }
  return std::nullopt;
}

// If it fails, the credits that are out already may cost some receiver-not-ready retries.
void ReceiveQueue::provide() {
  while (posted_ < windows.needed()) {
    const auto failure = add_chunk();
    if (!failure) continue;
    log(LogLevel::kDebug, "staying with %zu receive buffers: %s", posted_, failure->reason.c_str());
    windows.limit_to(posted_);
  }
}

}  // namespace pinion::transport::verbs
