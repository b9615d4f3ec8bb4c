// The RDMA lane: packets are sends into a shared receive queue, paced by credits; direct transfers
// are RDMA reads between cached registrations.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "transport/lane.h"
#include "transport/verbs/connections.h"

namespace pinion::transport::verbs {

class VerbsLane final : public Lane {
 public:
  struct Settings {
    Peer self;
    uint64_t secret;
    cache::Watcher& watcher;
    cache::Limits limits;
  };

  // What the lane pins for itself, about.
  static size_t pinned_bytes();

  static Result<std::unique_ptr<VerbsLane>> open(const Settings& settings);

  // For the start of a job.
  Datagrams& datagrams() { return *datagrams_; }
  Connections& connections() { return *connections_; }
  cache::RegistrationCache& cache() { return cache_; }
  const Device& device() const { return *device_; }

  bool send(Peer to, const Header& header, const Buffer& payload, size_t position,
            size_t size) override;
  bool poll(Sink& sink) override;

  Exposure expose(Range memory, cache::Access access) override;
  void conceal(const Exposure& exposure) override;
  cache::DeviceRegistrar* device_registrar() override { return device_.get(); }
  Read read(Peer from, RemoteMemory source, const Exposure& target, size_t offset, size_t size,
            uint64_t token) override;

 private:
  // What a work request's completion is about. Its index is the request's id, and for a receive or
  // a send also the slot that holds the packet.
  struct Work {
    Connection* connection = nullptr;
    uint64_t token = 0;
    size_t size = 0;
  };

  struct WaitingRead {
    Connection* connection;
    RemoteMemory source;
    Range target;
    uint32_t local_key;
    uint64_t token;
  };

  VerbsLane(const Settings& settings, std::unique_ptr<Device> device);
  std::optional<Failure> create_queues(uint64_t secret);
  bool post_receive(size_t slot);
  void post_packet(Connection& connection, size_t size);
  void post(Connection& connection, ibv_send_wr& request, ibv_sge element);
  void post_reads();
  void return_credits();
  void on_completion(const ibv_wc& completion, Sink& sink);
  void on_arrival(const ibv_wc& completion, Sink& sink);

  // In the order of construction: queue pairs go before the memory that they use.
  const Peer self_;
  std::unique_ptr<Device> device_;
  cache::RegistrationCache cache_;
  Slots slots_;
  Owned<ibv_cq> completions_{nullptr, nullptr};
  Owned<ibv_srq> receives_{nullptr, nullptr};
  std::unique_ptr<Datagrams> datagrams_;
  std::optional<Connections> connections_;

  std::vector<Work> work_;
  std::vector<size_t> free_sends_;
  std::vector<size_t> free_reads_;
  std::deque<WaitingRead> waiting_reads_;
  std::vector<Connection*> owed_credits_;
};

}  // namespace pinion::transport::verbs
