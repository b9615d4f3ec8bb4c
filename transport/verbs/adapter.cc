#include "transport/verbs/adapter.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "hooks/fork_advice.h"
#include "trace/accounted.h"
#include "transport/verbs/pci.h"

namespace pinion::transport::verbs {
namespace {

int rights_for(cache::Access access) {
  return ((access & cache::kLocalWrite) != 0 ? IBV_ACCESS_LOCAL_WRITE : 0) |
         ((access & cache::kRemoteRead) != 0 ? IBV_ACCESS_REMOTE_READ : 0);
}

std::optional<cache::Registration> registration_of(ibv_mr* region) {
  if (region == nullptr) return std::nullopt;
  return cache::Registration{region, region->lkey, region->rkey};
}

}  // namespace

// Relaxed ordering lets PCI reorder an adapter's writes, which EPYC needs for its full bandwidth.
// Pinion looks at data only after its completion, and that stays in order.
Adapter::Adapter(const Library& verbs, const VerbsOptions& options, Port port,
                 Owned<ibv_context> context)
    : verbs_(verbs),
      options_(options),
      fork_is_safe_(verbs.fork_is_safe()),
      optional_rights_(verbs.takes_optional_access() ? IBV_ACCESS_RELAXED_ORDERING : 0),
      port_(std::move(port)),
      context_(std::move(context)),
      domain_(verbs.alloc_pd(context_.get()), verbs.dealloc_pd) {
  constexpr int kEnoughReads = 16;
  address_.gid = port_.gid;
  address_.lid = port_.attributes.lid;
  address_.mtu = port_.attributes.active_mtu;
  address_.needs_routing_header =
      port_.is_roce() || (port_.attributes.flags & IBV_QPF_GRH_REQUIRED) != 0;
  address_.read_depth =
      std::min({kEnoughReads, port_.limits.max_qp_rd_atom, port_.limits.max_qp_init_rd_atom});
}

Result<std::unique_ptr<Adapter>> Adapter::open(const VerbsOptions& options, const Port& port) {
  auto loaded = Library::load();
  if (!loaded) return loaded.failure();
  const Library& verbs = **loaded;
  // An older kernel may give the parent new pages at a fork, and leave the adapter's queues with
  // the child. This call keeps them from the child. It fails if the native MPI has registered
  // memory without it, and then a fork is no safer for that MPI either.
  if (!verbs.fork_is_safe()) hooks::pins_are_kept_from_children = verbs.fork_init() == 0;
  Owned<ibv_context> context = open_device(verbs, port.device);
  if (!context || fcntl(context->async_fd, F_SETFL, O_NONBLOCK) != 0) {
    return Failure::from_errno(port.device.c_str());
  }
  std::unique_ptr<Adapter> adapter(new Adapter(verbs, options, port, std::move(context)));
  if (!adapter->domain_) return Failure::from_errno("cannot make a protection domain");
  return adapter;
}

std::optional<cache::Registration> Adapter::register_pages(Range pages, cache::Access access) {
  hooks::dropping_fork_advice = fork_is_safe_;
  ibv_mr* region = verbs_.reg_mr(domain_.get(), pointer_to(pages.begin), pages.size(),
                                 rights_for(access) | optional_rights_);
  hooks::dropping_fork_advice = false;
  return registration_of(region);
}

std::optional<cache::Registration> Adapter::register_dma_buf(const Descriptor& file, Range pages,
                                                             cache::Access access) {
  errno = EOPNOTSUPP;
  if (verbs_.reg_dmabuf_mr == nullptr) return std::nullopt;
  return registration_of(verbs_.reg_dmabuf_mr(domain_.get(), 0, pages.size(), pages.begin,
                                              file.get(), rights_for(access) | optional_rights_));
}

std::optional<Failure> Adapter::objection_to(const std::string& gpu) const {
  if (!are_far_apart(port_.pci_path, pci_path_of(gpu))) return std::nullopt;
  return Failure{port_.device + " and the GPU at " + gpu + " share no PCI switch"};
}

void Adapter::deregister(const cache::Registration& registration) {
  hooks::dropping_fork_advice = fork_is_safe_;
  verbs_.dereg_mr(static_cast<ibv_mr*>(registration.handle));
  hooks::dropping_fork_advice = false;
}

Owned<ibv_comp_channel> Adapter::create_comp_channel() const {
  return {verbs_.create_comp_channel(context_.get()), verbs_.destroy_comp_channel};
}

Owned<ibv_cq> Adapter::create_cq(int entries, ibv_comp_channel* channel) const {
  return {verbs_.create_cq(context_.get(), entries, nullptr, channel, 0), verbs_.destroy_cq};
}

Owned<ibv_srq> Adapter::create_srq(uint32_t entries) const {
  ibv_srq_init_attr attributes{};
  attributes.attr.max_wr = entries;
  attributes.attr.max_sge = 1;
  return {verbs_.create_srq(domain_.get(), &attributes), verbs_.destroy_srq};
}

Owned<ibv_qp> Adapter::create_qp(ibv_qp_init_attr& attributes) const {
  return {verbs_.create_qp(domain_.get(), &attributes), verbs_.destroy_qp};
}

Owned<ibv_ah> Adapter::create_ah(const Address& peer) const {
  ibv_ah_attr path = path_to(peer);
  return {verbs_.create_ah(domain_.get(), &path), verbs_.destroy_ah};
}

Result<Slots> Adapter::create_slots(size_t count, size_t slot_size) const {
  Mapping memory = Mapping::anonymous(count * slot_size);
  if (!memory) return Failure::from_errno("mmap");
  if (!fork_is_safe_) madvise(memory.data(), memory.size(), MADV_DONTFORK);
  const trace::Accounted accounted;
  Owned<ibv_mr> region(verbs_.reg_mr(domain_.get(), memory.data(), memory.size(),
                                     IBV_ACCESS_LOCAL_WRITE | optional_rights_),
                       verbs_.dereg_mr);
  if (!region) return Failure::from_errno("cannot pin the lane's buffers (see ulimit -l)");
  return Slots{slot_size, std::move(memory), std::move(region)};
}

bool Adapter::move_to(ibv_qp_state state, ibv_qp& qp, ibv_qp_attr attributes, int fields) const {
  attributes.qp_state = state;
  const int error = verbs_.modify_qp(&qp, &attributes, IBV_QP_STATE | fields);
  if (error > 0) errno = error;
  return error == 0;
}

bool Adapter::initialize(ibv_qp& qp, ibv_qp_attr attributes, int fields) const {
  attributes.port_num = port_.number;
  attributes.pkey_index = port_.partition_index;
  return move_to(IBV_QPS_INIT, qp, attributes, IBV_QP_PKEY_INDEX | IBV_QP_PORT | fields);
}

bool Adapter::is_active() const {
  ibv_port_attr now{};
  auto* attributes = reinterpret_cast<_compat_ibv_port_attr*>(&now);
  return verbs_.query_port(context_.get(), port_.number, attributes) == 0 &&
         now.state == IBV_PORT_ACTIVE;
}

std::optional<Adapter::Fault> Adapter::take_fault() const {
  for (ibv_async_event event{}; verbs_.get_async_event(context_.get(), &event) == 0;) {
    std::optional<uint32_t> queue_pair;
    switch (event.event_type) {
      case IBV_EVENT_DEVICE_FATAL:
      case IBV_EVENT_CQ_ERR:
      case IBV_EVENT_SRQ_ERR: queue_pair = 0; break;
      case IBV_EVENT_QP_FATAL:
      case IBV_EVENT_QP_REQ_ERR:
      case IBV_EVENT_QP_ACCESS_ERR: queue_pair = event.element.qp->qp_num; break;
      default: break;
    }
    const std::string text = verbs_.event_text(event.event_type);
    verbs_.ack_async_event(&event);
    if (queue_pair) return Fault{{port_.describe() + " reports " + text}, *queue_pair};
  }
  return std::nullopt;
}

ibv_ah_attr Adapter::path_to(const Address& peer) const {
  constexpr uint8_t kHopLimit = 64;
  ibv_ah_attr path{};
  path.dlid = peer.lid;
  path.sl = options_.service_level;
  path.port_num = port_.number;
  if (address_.needs_routing_header || peer.needs_routing_header ||
      address_.gid.global.subnet_prefix != peer.gid.global.subnet_prefix) {
    path.is_global = 1;
    path.grh.dgid = peer.gid;
    path.grh.sgid_index = port_.gid_index;
    path.grh.hop_limit = kHopLimit;
    path.grh.traffic_class = port_.traffic_class;
  }
  return path;
}

}  // namespace pinion::transport::verbs
