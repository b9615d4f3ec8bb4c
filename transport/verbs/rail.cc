#include "transport/verbs/rail.h"

#include <array>
#include <bit>

namespace pinion::transport::verbs {

Result<std::unique_ptr<Rail>> Rail::open(const Adapter& adapter, CompletionChannels& channels,
                                         cache::RegistrationCache& cache,
                                         const Settings& settings) {
  constexpr size_t kLeastRoomForSends = 1024;
  const ibv_device_attr& limits = adapter.port().limits;
  const bool carries_packets = settings.index == 0;
  const size_t wanted_slots = carries_packets ? settings.sizes.most_receive_slots : 0;
  // Adapters add one to this and round up to a power of two.
  const size_t entries =
      std::min<size_t>(std::bit_ceil(wanted_slots + kLeastRoomForSends) - 1, limits.max_cqe);
  const size_t receive_slots =
      std::min<size_t>({wanted_slots, static_cast<size_t>(limits.max_srq_wr),
                        entries - std::min(entries / 2, kLeastRoomForSends - 1)});

  std::unique_ptr<Rail> rail(new Rail(adapter));
  ibv_comp_channel* channel = channels.add(adapter);
  if (channel == nullptr) return Failure::from_errno("cannot make a completion channel");
  rail->completions_ = adapter.create_cq(entries, channel);
  if (!rail->completions_) return Failure::from_errno("cannot make a completion queue");

  Slots send_slots;
  if (carries_packets) {
    auto receives = ReceiveQueue::open(adapter, receive_slots, settings.peers);
    if (!receives) return receives.failure();
    rail->receives_ = std::move(*receives);
    auto slots = adapter.create_slots(settings.sizes.send_slots, kSlotSize);
    if (!slots) return slots.failure();
    send_slots = std::move(*slots);
  }
  rail->sends_.emplace(std::move(send_slots), entries - receive_slots, settings.index);

  auto datagrams = Datagrams::open(adapter, channel, settings.self, settings.secret);
  if (!datagrams) return datagrams.failure();
  rail->datagrams_ = std::move(*datagrams);
  rail->connections_.emplace(Connections::Parts{adapter, *rail->datagrams_, *rail->completions_,
                                                rail->receives_.get(), cache},
                             carries_packets ? settings.sizes.deep_connections : 0,
                             settings.patience);
  channels.serve(*rail->completions_, rail->datagrams_->completions());
  return rail;
}

bool Rail::reap() {
  std::array<ibv_wc, ReceiveQueue::kMostAtOnce> batch;
  const int count = ibv_poll_cq(completions_.get(), batch.size(), batch.data());
  if (count < 0) [[unlikely]]
    fail_all({"the adapter's queues have failed"});
  for (int i = 0; i < count; ++i) {
    const ibv_wc& completion = batch[i];
    const bool own = SendQueues::is_own(completion);
    if (!own) arrivals.push_back(completion);
    if (!own && completion.status == IBV_WC_SUCCESS) continue;
    Connection* connection = own ? connections_->find(SendQueues::peer_of(completion))
                                 : connections_->with_queue_pair(completion.qp_num);
    if (connection == nullptr || connection->failure) continue;
    if (completion.status == IBV_WC_SUCCESS) {
      sends_->on_completion(*connection, completion, finished_reads);
    } else {
      on_error(*connection, completion.status);
    }
  }
  return count > 0;
}

void Rail::on_error(Connection& connection, ibv_wc_status status) {
  const char* hint = !adapter_.is_active()            ? "; this rank's link is down"
                     : status == IBV_WC_RETRY_EXC_ERR ? "; it has ended, or a link is down"
                                                      : "";
  connection.fail(
      {adapter_.port().describe() + " reports " + adapter_.library().status_text(status) + hint});
}

void Rail::post_reads() {
  const size_t most = std::min(adapter_.max_message_size(), kGiB);
  sends_->begin_batch();
  std::erase_if(waiting_reads_, [&](Read& read) {
    Connection& connection = connections_->to(read.from);
    while (!read.target.empty()) {
      Read rest = read;
      if (!sends_->read(connection, rest.take(most))) return false;
      read = rest;
    }
    return true;
  });
  sends_->end_batch();
}

// In the error state a queue pair writes to none of the program's buffers. It is not destroyed,
// since ibv_destroy_qp would drop its completions, and their receive slots would be lost.
std::vector<Read> Rail::close(Connection& connection) {
  if (connection.qp && !adapter_.move_to(IBV_QPS_ERR, *connection.qp, {}, 0)) connection.qp.reset();
  std::vector<Read> reads = sends_->drop(connection);
  const auto waiting =
      take_waiting_reads([&](const Connection& each) { return &each == &connection; });
  reads.insert(reads.end(), waiting.begin(), waiting.end());
  return reads;
}

void Rail::fail_all(const Failure& cause) {
  connections_->for_each([&](Connection& each) { each.fail(cause); });
}

void Rail::look_for_faults() {
  while (const auto fault = adapter_.take_fault()) {
    if (fault->queue_pair == 0) {
      fail_all(fault->cause);
    } else if (Connection* connection = connections_->with_queue_pair(fault->queue_pair)) {
      connection->fail(fault->cause);
    }
  }
}

}  // namespace pinion::transport::verbs
