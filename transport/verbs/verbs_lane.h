// The RDMA lane: packets are sends into a shared receive queue, paced by credits; direct transfers
// are RDMA reads between cached registrations.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "cache/memory_domain.h"
#include "transport/lane.h"
#include "transport/verbs/completion_channel.h"
#include "transport/verbs/send_queues.h"

namespace pinion::transport::verbs {

class VerbsLane final : public NetworkLane {
 public:
  struct Settings {
    Peer self;
    size_t peers;  // The lane does not start unless it could connect to so many.
    uint64_t secret;
    const VerbsOptions& options;
    cache::MemoryDomain& memory;
    cache::Limits limits;
  };

  // What the lane pins for itself, about.
  static size_t pinned_bytes();

  static Result<std::unique_ptr<VerbsLane>> open(const Settings& settings);

  // For the start of a job.
  Datagrams& datagrams() { return *datagrams_; }
  Connections& connections() { return *connections_; }
  const cache::Limits& limits() const { return cache_.limits(); }
  AdapterEvents& events() { return *channel_; }
  const Adapter& adapter() const { return *adapter_; }

  bool send(Peer to, const Header& header, const Buffer& payload, size_t position,
            size_t size) override;
  void begin_batch() override { sends_->begin_batch(); }
  void end_batch() override { sends_->end_batch(); }
  bool poll(Sink& sink) override;
  void poll_control() override;
  void check(Peer peer) override;
  void note_backlog(Peer to, bool waiting) override;
  bool listen() override;

  Exposure expose(Range memory, cache::Access access) override;
  void unexpose(const Exposure& exposure) override;
  cache::DeviceRegions& device_regions(cache::DeviceMemory& gpu) override {
    return caches_->device(gpu, *adapter_);
  }
  Read read(Peer from, RemoteMemory source, const Exposure& target, size_t offset, size_t size,
            uint64_t token) override;

 private:
  static constexpr size_t kCompletionsAtOnce = 16;

  struct WaitingRead {
    Connection* connection;
    RemoteMemory source;
    Range target;
    uint32_t local_key;
    uint64_t token;
  };

  VerbsLane(const Settings& settings, std::unique_ptr<Adapter> adapter);
  std::optional<Failure> create_queues(const Settings& settings);
  bool post_receives(std::span<const size_t> slots);
  uint32_t fair_window() const {
    return Credits::fair_window(receive_slots_, connections_->count());
  }
  void write_prefix(Connection& connection, std::byte* packet) const;
  bool send_credits(Connection& connection, bool watched);
  void post_reads();
  void on_completion(const ibv_wc& completion, Sink& sink);
  void on_arrival(const ibv_wc& completion, Sink& sink);
  void close_failed(Connection& connection, Sink& sink);

  // Members are destroyed in reverse order, so the queue pairs go before the memory that they use.
  const Peer self_;
  std::unique_ptr<Adapter> adapter_;
  const cache::MemoryDomain::Loan caches_;
  cache::RegistrationCache& cache_ = caches_->host;
  size_t receive_slots_ = 0;
  Slots slots_;
  std::unique_ptr<CompletionChannel> channel_;
  Owned<ibv_cq> completions_{nullptr, nullptr};
  Owned<ibv_srq> receives_{nullptr, nullptr};
  std::unique_ptr<Datagrams> datagrams_;
  std::optional<Connections> connections_;
  std::optional<SendQueues> sends_;

  std::deque<WaitingRead> waiting_reads_;
  std::vector<Connection*> owed_credits_;
  size_t backlogs_ = 0;
};

}  // namespace pinion::transport::verbs
