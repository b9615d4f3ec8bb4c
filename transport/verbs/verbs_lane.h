// The RDMA lane: packets are sends into a shared receive queue, paced by credits; direct transfers
// are RDMA reads between cached registrations, large ones over two rails.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "cache/memory_domain.h"
#include "transport/lane.h"
#include "transport/verbs/rail.h"
#include "transport/verbs/striping.h"

namespace pinion::transport::verbs {

class VerbsLane final : public NetworkLane, private Connections::StreamSink {
 public:
  struct Settings {
    Peer self;
    size_t peers;
    uint64_t secret;
    const VerbsOptions& options;
    cache::MemoryDomain& memory;
    Sizes sizes;
    cache::Limits limits;
  };

  // `second` may be null, or the same as `first`.
  static Result<std::unique_ptr<VerbsLane>> open(const Settings& settings, const Port& first,
                                                 const Port* second);

  // For the start of a job. A rail that the lane does not have is null.
  Rail* rail(size_t index) { return index == 0 ? first_.get() : second_.get(); }
  const cache::Limits& limits() const { return cache_.limits(); }
  AdapterEvents& events() { return *channels_; }

  bool send(Peer to, const Header& header, const Buffer& payload, size_t position,
            size_t size) override;
  void begin_batch() override { first_->sends().begin_batch(); }
  void end_batch() override { first_->sends().end_batch(); }
  bool poll(Sink& sink) override;
  void poll_control() override;
  void check(Peer peer) override;
  void note_backlog(Peer to, bool waiting) override;
  bool listen() override;
  Exposure expose(Range memory, cache::Access access) override;
  void unexpose(const Exposure& exposure) override;
  cache::DeviceRegions& device_regions(cache::DeviceMemory& gpu) override {
    return caches_->device(gpu, *first_adapter_);
  }
  bool can_read(Peer from) const override;
  Lane::Read read(Peer from, RemoteMemory source, const Exposure& target, size_t offset,
                  size_t size, uint64_t token) override;

 private:
  VerbsLane(const Settings& settings, std::shared_ptr<Adapter> first,
            std::shared_ptr<Adapter> second);

  bool send_by_stream(Connection& connection, const Record& record, const Buffer& payload,
                      size_t position);
  bool send_flow_control(Connection& connection, bool watched);
  void owe(Connection& connection, uint8_t flags = 0);
  void settle_flow_control();
  bool take_arrivals();
  void on_arrival(const ibv_wc& completion);
  void on_streamed(Connection& connection, Bytes packet) override;
  Record take_record(Bytes& packet, Bytes& payload) const;
  bool advance_reads(Rail& rail);
  bool poll_second_rail();
  void close_failed(Connection& connection);

  // Members are destroyed in reverse order, so the queue pairs go before the memory that they use.
  const Peer self_;
  const std::shared_ptr<Adapter> first_adapter_;
  const std::shared_ptr<Adapter> second_adapter_;
  StripingRegistrar registrar_{*first_adapter_, second_adapter_.get()};
  const cache::MemoryDomain::Loan caches_;
  cache::RegistrationCache& cache_ = caches_->host;
  std::unique_ptr<CompletionChannels> channels_;
  std::unique_ptr<Rail> first_;
  std::unique_ptr<Rail> second_;
  Sink* sink_ = nullptr;  // During a poll.
  std::vector<Connection*> owed_;
  size_t backlogs_ = 0;
};

}  // namespace pinion::transport::verbs
