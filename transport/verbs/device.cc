#include "transport/verbs/device.h"

#include <netinet/in.h>

#include <algorithm>
#include <cstring>

#include "hooks/fork_advice.h"

namespace pinion::transport::verbs {
namespace {

// RoCE v2 is routable, and IPv4 is the address that a cluster has surely set up.
int preference(const ibv_gid_entry& entry) {
  if (entry.gid_type != IBV_GID_TYPE_ROCE_V2) return 1;
  in6_addr address{};
  std::memcpy(&address, entry.gid.raw, sizeof address);
  if (IN6_IS_ADDR_V4MAPPED(&address)) return 4;
  return IN6_IS_ADDR_LINKLOCAL(&address) ? 2 : 3;
}

int rights_for(cache::Access access) {
  return ((access & cache::kLocalWrite) != 0 ? IBV_ACCESS_LOCAL_WRITE : 0) |
         ((access & cache::kRemoteRead) != 0 ? IBV_ACCESS_REMOTE_READ : 0);
}

std::optional<cache::Registration> registration_of(ibv_mr* region) {
  if (region == nullptr) return std::nullopt;
  return cache::Registration{region, region->lkey, region->rkey};
}

}  // namespace

Device::Device(const Library& verbs, ibv_context* context)
    : verbs_(verbs),
      fork_is_safe_(verbs.fork_is_safe()),
      context_(context, verbs.close_device),
      domain_(verbs.alloc_pd(context), verbs.dealloc_pd) {}

Result<std::unique_ptr<Device>> Device::open() {
  auto loaded = Library::load();
  if (!loaded) return loaded.failure();
  const Library& verbs = **loaded;
  const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> devices(verbs.list_devices(nullptr),
                                                                     verbs.free_device_list);
  Failure failure{"no RDMA device"};
  for (ibv_device** entry = devices.get(); entry && *entry; ++entry) {
    ibv_context* context = verbs.open_device(*entry);
    if (context == nullptr) {
      failure = Failure::from_errno((*entry)->name);
      continue;
    }
    std::unique_ptr<Device> device(new Device(verbs, context));
    if (device->domain_ && device->choose_port()) return device;
    failure = {std::string((*entry)->name) + " has no active InfiniBand or RoCE port"};
  }
  return failure;
}

bool Device::choose_port() {
  constexpr int kEnoughReads = 16;
  ibv_device_attr limits{};
  if (context_->device->transport_type != IBV_TRANSPORT_IB ||
      verbs_.query_device(context_.get(), &limits) != 0) {
    return false;
  }
  address_.read_depth = std::min({kEnoughReads, limits.max_qp_rd_atom, limits.max_qp_init_rd_atom});
  for (int port = 1; port <= limits.phys_port_cnt; ++port) {
    port_ = port;
    // The exported function fills a prefix of today's structure.
    auto* attributes = reinterpret_cast<_compat_ibv_port_attr*>(&port_attributes_);
    if (verbs_.query_port(context_.get(), port_, attributes) != 0 ||
        port_attributes_.state != IBV_PORT_ACTIVE || (is_roce() && !choose_gid())) {
      continue;
    }
    address_.lid = port_attributes_.lid;
    address_.mtu = port_attributes_.active_mtu;
    return true;
  }
  return false;
}

bool Device::choose_gid() {
  int best = 0;
  for (int index = 0; index < port_attributes_.gid_tbl_len; ++index) {
    ibv_gid_entry entry{};
    if (verbs_.query_gid(context_.get(), port_, index, &entry, 0, sizeof entry) != 0 ||
        preference(entry) <= best) {
      continue;
    }
    best = preference(entry);
    gid_index_ = index;
    address_.gid = entry.gid;
  }
  return best > 0;
}

std::optional<cache::Registration> Device::register_pages(Range pages, cache::Access access) {
  hooks::dropping_fork_advice = fork_is_safe_;
  ibv_mr* region =
      verbs_.reg_mr(domain_.get(), pointer_to(pages.begin), pages.size(), rights_for(access));
  hooks::dropping_fork_advice = false;
  return registration_of(region);
}

std::optional<cache::Registration> Device::register_dma_buf(const Descriptor& file, Range pages,
                                                            cache::Access access) {
  errno = EOPNOTSUPP;
  if (verbs_.reg_dmabuf_mr == nullptr) return std::nullopt;
  return registration_of(verbs_.reg_dmabuf_mr(domain_.get(), 0, pages.size(), pages.begin,
                                              file.get(), rights_for(access)));
}

void Device::deregister(const cache::Registration& registration) {
  hooks::dropping_fork_advice = fork_is_safe_;
  verbs_.dereg_mr(static_cast<ibv_mr*>(registration.handle));
  hooks::dropping_fork_advice = false;
}

Owned<ibv_cq> Device::create_cq(int entries) const {
  return {verbs_.create_cq(context_.get(), entries, nullptr, nullptr, 0), verbs_.destroy_cq};
}

Owned<ibv_srq> Device::create_srq(uint32_t entries) const {
  ibv_srq_init_attr attributes{};
  attributes.attr.max_wr = entries;
  attributes.attr.max_sge = 1;
  return {verbs_.create_srq(domain_.get(), &attributes), verbs_.destroy_srq};
}

Owned<ibv_qp> Device::create_qp(ibv_qp_init_attr& attributes) const {
  return {verbs_.create_qp(domain_.get(), &attributes), verbs_.destroy_qp};
}

Owned<ibv_ah> Device::create_ah(const Address& peer) const {
  ibv_ah_attr path = path_to(peer);
  return {verbs_.create_ah(domain_.get(), &path), verbs_.destroy_ah};
}

Result<Slots> Device::create_slots(size_t count, size_t slot_size) const {
  Mapping memory = Mapping::anonymous(count * slot_size);
  if (!memory) return Failure::from_errno("mmap");
  Owned<ibv_mr> region(
      verbs_.reg_mr(domain_.get(), memory.data(), memory.size(), IBV_ACCESS_LOCAL_WRITE),
      verbs_.dereg_mr);
  if (!region) return Failure::from_errno("cannot pin the lane's buffers (see ulimit -l)");
  return Slots{slot_size, std::move(memory), std::move(region)};
}

bool Device::move_to(ibv_qp_state state, ibv_qp& qp, ibv_qp_attr attributes, int fields) const {
  attributes.qp_state = state;
  const int error = verbs_.modify_qp(&qp, &attributes, IBV_QP_STATE | fields);
  if (error > 0) errno = error;
  return error == 0;
}

ibv_ah_attr Device::path_to(const Address& peer) const {
  constexpr uint8_t kHopLimit = 64;
  ibv_ah_attr path{};
  path.dlid = peer.lid;
  path.port_num = port_;
  if (is_roce()) {
    path.is_global = 1;
    path.grh.dgid = peer.gid;
    path.grh.sgid_index = gid_index_;
    path.grh.hop_limit = kHopLimit;
  }
  return path;
}

std::string Device::describe() const {
  const std::string port = std::string(context_->device->name) + " port " + std::to_string(port_);
  return port + (is_roce() ? " (RoCE, GID " + std::to_string(gid_index_) + ")" : " (InfiniBand)");
}

}  // namespace pinion::transport::verbs
