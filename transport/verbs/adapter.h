// An active port of an RDMA device, with its protection domain. It pins memory for the cache.
#pragma once

#include <string>

#include "base/system.h"
#include "cache/device_regions.h"
#include "transport/verbs/port.h"

namespace pinion::transport::verbs {

// What a peer needs to reach a rank. The addresses of all ranks are gathered at the start.
struct Address {
  ibv_gid gid{};
  uint32_t datagram_qp = 0;  // 0 for a rank without the lane.
  uint16_t lid = 0;
  uint8_t mtu = 0;  // An ibv_mtu.
  bool needs_routing_header = false;
  uint8_t read_depth = 0;  // Reads that one connection may have in flight, either way.
};

// A lane's own registered memory, in slots of one size.
struct Slots {
  std::byte* at(size_t index) const { return memory.data() + index * slot_size; }
  ibv_sge element(size_t index, size_t size) const {
    return {address_of(at(index)), static_cast<uint32_t>(size), region->lkey};
  }

  size_t slot_size = 0;
  Mapping memory;
  Owned<ibv_mr> region{nullptr, nullptr};
};

class Adapter final : public cache::DeviceRegistrar {
 public:
  static Result<std::unique_ptr<Adapter>> open(const VerbsOptions& options, const Port& port);

  std::optional<cache::Registration> register_pages(Range pages, cache::Access access) override;
  std::optional<cache::Registration> register_dma_buf(const Descriptor& file, Range pages,
                                                      cache::Access access) override;
  std::optional<Failure> objection_to(const std::string& gpu) const override;
  void deregister(const cache::Registration& registration) override;

  // Null, with errno, on failure.
  Owned<ibv_comp_channel> create_comp_channel() const;
  Owned<ibv_cq> create_cq(int entries, ibv_comp_channel* channel) const;
  Owned<ibv_srq> create_srq(uint32_t entries) const;
  Owned<ibv_qp> create_qp(ibv_qp_init_attr& attributes) const;
  Owned<ibv_ah> create_ah(const Address& peer) const;
  Result<Slots> create_slots(size_t count, size_t slot_size) const;

  // Moves a new queue pair to IBV_QPS_INIT, on this port and partition.
  bool initialize(ibv_qp& qp, ibv_qp_attr attributes, int fields) const;

  // False, with errno, on failure. `fields` names what is set besides the state.
  bool move_to(ibv_qp_state state, ibv_qp& qp, ibv_qp_attr attributes, int fields) const;

  ibv_ah_attr path_to(const Address& peer) const;

  bool is_active() const;

  // An asynchronous event after which queues may stand still without any completion.
  struct Fault {
    Failure cause;
    uint32_t queue_pair;  // 0 if it concerns all.
  };
  std::optional<Fault> take_fault() const;

  const Library& library() const { return verbs_; }
  const Address& address() const { return address_; }
  const Port& port() const { return port_; }
  size_t max_message_size() const { return port_.attributes.max_msg_sz; }

 private:
  Adapter(const Library& verbs, const VerbsOptions& options, Port port, Owned<ibv_context> context);

  const Library& verbs_;
  const VerbsOptions options_;
  const bool fork_is_safe_;
  const int optional_rights_;
  const Port port_;
  Owned<ibv_context> context_;
  Owned<ibv_pd> domain_;
  Address address_;
};

}  // namespace pinion::transport::verbs
