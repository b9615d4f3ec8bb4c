// Devices and contexts: what they say of themselves, their domains and their registrations.

#include <endian.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <utility>

#include "tests/fake_verbs/adapter.h"

#undef ibv_query_port
#undef ibv_reg_mr

namespace fake_verbs {
namespace {

std::atomic<pid_t> joined_process;  // A forked child has nothing to report.

FILE* create(const std::string& path) {
  FILE* file = std::fopen(path.c_str(), "we");
  if (file == nullptr) die("%s: %m", path.c_str());
  return file;
}

// Each process has a tree of its own, since each has shapes of its own.
void publish(Device& device, std::string path, uint32_t node) {
  for (const std::string& part :
       {std::string("verbs.sysfs"), std::to_string(node), device.shape->name}) {
    mkdir((path += "/" + part).c_str(), 0700);
  }
  if (path.size() >= sizeof device.ibdev_path) die("%s is too long for ibdev_path", path.c_str());
  path.copy(device.ibdev_path, path.size());
  mkdir((path += "/device").c_str(), 0700);
  FILE* file = create(path + "/numa_node");
  std::fprintf(file, "%d\n", device.shape->numa);
  std::fclose(file);
}

void write_counts(const Adapter& self) {
  const Counts& counts = self.counts;
  const std::pair<const char*, int64_t> integers[] = {
      {"post_calls", counts.post_calls},
      {"send_requests", counts.send_requests},
      {"inline_sends", counts.inline_sends},
      {"signalled_sends", counts.signalled_sends},
      {"reads", counts.reads},
      {"largest_read", counts.largest_read},
      {"receiver_not_ready", counts.receiver_not_ready},
      {"rc_queue_pairs", counts.rc_queue_pairs},
      {"registrations", counts.registrations},
      {"remote_read_registrations", counts.remote_read_registrations},
      {"remote_write_registrations", counts.remote_write_registrations},
      {"relaxed_registrations", counts.relaxed_registrations},
      {"fork_inits", counts.fork_inits},
      {"most_registrations_before_first_read", counts.most_registrations_before_first_read},
      {"datagrams", counts.datagrams},
      {"solicited_sends", counts.solicited_sends},
      {"notification_requests", counts.notification_requests},
      {"events", counts.events},
      {"port", counts.port},
      {"gid_index", counts.gid_index},
      {"pkey", counts.pkey},
      {"service_level", counts.service_level},
      {"traffic_class", counts.traffic_class},
      {"mtu", counts.mtu}};
  const std::string path = self.settings.folder + "/verbs." + self.settings.rank + ".json";
  const std::string draft = path + ".part";  // A launcher may kill the process meanwhile.
  FILE* file = create(draft);
  std::fprintf(file, "{\n  \"device\": \"%s\"", counts.device);
  for (const auto& [name, value] : integers) std::fprintf(file, ",\n  \"%s\": %ld", name, value);
  std::fprintf(file, "\n}\n");
  std::fclose(file);
  std::rename(draft.c_str(), path.c_str());
}

[[gnu::destructor]] void write_counts_at_exit() {
  if (joined_process == getpid()) write_counts(*Call());
}

// Faults the pages in, as pinning does. Before Linux 5.14 it can only see that they are mapped.
bool can_pin(uintptr_t start, size_t size, bool writable) {
  constexpr int kPopulateRead = 22;
  constexpr int kPopulateWrite = 23;
  static const bool can_populate = syscall(SYS_madvise, 0, 0, kPopulateRead) == 0;
  const uintptr_t first = start - start % getpagesize();
  size += start - first;
  if (!can_populate) return syscall(SYS_msync, first, size, MS_ASYNC) == 0;
  return syscall(SYS_madvise, first, size, writable ? kPopulateWrite : kPopulateRead) == 0;
}

ibv_gid_type type_of(Gid kind) {
  if (kind == Gid::kInfiniBand) return IBV_GID_TYPE_IB;
  return kind == Gid::kV1 ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_ROCE_V2;
}

}  // namespace

Adapter::Adapter() {
  PortId port = fabric.first_port();
  for (const Shape& shape : settings.devices) {
    Device& device = devices.emplace_back();
    device.node_type = IBV_NODE_CA;
    device.transport_type = IBV_TRANSPORT_IB;
    shape.name.copy(device.name, sizeof device.name - 1);
    std::snprintf(device.dev_name, sizeof device.dev_name, "uverbs%zu", devices.size() - 1);
    device.shape = &shape;
    device.first_port = port;
    port += shape.ports.size();
    publish(device, settings.folder, fabric.index());
  }
  busy.reserve(kMaxQueuePairs);
  sem_init(&doorbell, 0, 0);
  joined_process = getpid();
  start_engine();
}

Adapter& adapter() {
  static Adapter& only = *new Adapter;
  return only;
}

}  // namespace fake_verbs

using namespace fake_verbs;

ibv_device** ibv_get_device_list(int* count) {
  const Call call;
  auto** list = new ibv_device*[call->devices.size() + 1]();
  for (size_t i = 0; i < call->devices.size(); ++i) list[i] = &call->devices[i];
  if (count != nullptr) *count = call->devices.size();
  return list;
}

void ibv_free_device_list(ibv_device** list) { delete[] list; }

const char* ibv_get_device_name(ibv_device* device) { return device->name; }

ibv_fork_status ibv_is_fork_initialized() {
  const Call call;
  if (!call->settings.faults.old_kernel) return IBV_FORK_UNNEEDED;
  return call->counts.fork_inits > 0 ? IBV_FORK_ENABLED : IBV_FORK_DISABLED;
}

int ibv_fork_init() {
  ++Call()->counts.fork_inits;
  return 0;
}

int ibv_get_async_event(ibv_context* /*context*/, ibv_async_event* event) {
  const Call call;
  if (call->rc_requests_executed < call->settings.faults.fatal ||
      std::exchange(call->has_told_of_fatal, true)) {
    errno = EAGAIN;
    return -1;
  }
  *event = {{}, IBV_EVENT_DEVICE_FATAL};
  return 0;
}

void ibv_ack_async_event(ibv_async_event* /*event*/) {}

const char* ibv_event_type_str(ibv_event_type type) {
  return type == IBV_EVENT_DEVICE_FATAL ? "local catastrophic error" : "unknown";
}

ibv_context* ibv_open_device(ibv_device* device) {
  auto* context = new Context{};
  context->device = device;
  context->ops = data_path();
  context->cmd_fd = -1;
  context->async_fd = eventfd(0, EFD_CLOEXEC);  // It never becomes readable.
  context->num_comp_vectors = 1;
  return context;
}

int ibv_close_device(ibv_context* handle) {
  const Call call;
  auto* context = static_cast<Context*>(handle);
  if (context->users > 0) {
    die("%s is closed with %d domains, completion queues and channels left", handle->device->name,
        context->users);
  }
  write_counts(*call);
  close(context->async_fd);
  delete context;
  return 0;
}

int ibv_query_device(ibv_context* context, ibv_device_attr* limits) {
  const Device& device = device_of(context);
  const Shape& shape = *device.shape;
  *limits = {};
  limits->node_guid = limits->sys_image_guid = htobe64(device.first_port);
  limits->max_mr_size = UINT64_MAX;
  limits->page_size_cap = -static_cast<uint64_t>(getpagesize());
  limits->max_qp = shape.max_qp;
  limits->max_qp_wr = shape.max_qp_wr;
  limits->max_sge = limits->max_sge_rd = limits->max_srq_sge = kMaxElements;
  limits->max_cq = limits->max_pd = limits->max_ah = INT32_MAX;
  limits->max_cqe = shape.max_cqe;
  limits->max_mr = shape.max_mr;
  limits->max_qp_rd_atom = limits->max_qp_init_rd_atom = shape.rd_atom;
  limits->max_res_rd_atom = shape.rd_atom * shape.max_qp;
  limits->max_srq = shape.max_srq;
  limits->max_srq_wr = shape.max_srq_wr;
  limits->max_pkeys = kTableSize;
  limits->phys_port_cnt = shape.ports.size();
  return 0;
}

int ibv_query_port(ibv_context* context, uint8_t number, _compat_ibv_port_attr* result) {
  constexpr uint8_t kPolling = 2;
  constexpr uint8_t kLinkUp = 5;
  const Call call;
  const PortId id = device_of(context).port(number);
  if (id == 0) return errno = EINVAL;
  const Port& port = call->fabric.port(id);
  ibv_port_attr attributes{};
  attributes.state = call->node.link_down ? IBV_PORT_DOWN : port.state;
  attributes.phys_state = attributes.state == IBV_PORT_DOWN ? kPolling : kLinkUp;
  attributes.max_mtu = IBV_MTU_4096;
  attributes.active_mtu = port.mtu;
  attributes.gid_tbl_len = attributes.pkey_tbl_len = kTableSize;
  attributes.max_msg_sz = device_of(context).shape->max_msg_sz;
  attributes.lid = port.ethernet || port.state < IBV_PORT_ARMED ? 0 : id;
  attributes.active_width = port.width;
  attributes.active_speed = port.speed;
  attributes.link_layer = port.ethernet ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND;
  attributes.flags = port.ethernet || port.grh_required ? IBV_QPF_GRH_REQUIRED : 0;
  std::memcpy(result, &attributes, offsetof(ibv_port_attr, port_cap_flags2));  // The old layout.
  return 0;
}

int _ibv_query_gid_ex(ibv_context* context, uint32_t number, uint32_t index, ibv_gid_entry* entry,
                      uint32_t flags, size_t entry_size) {
  const Call call;
  const PortId id = device_of(context).port(number);
  if (id == 0 || index >= kTableSize || flags != 0 || entry_size < sizeof *entry) return EINVAL;
  const Port& port = call->fabric.port(id);
  if (port.gids[index] == Gid::kEmpty) return ENODATA;
  *entry = {call->fabric.gid(id, index), index, number, type_of(port.gids[index]), port.ethernet};
  return 0;
}

int ibv_query_gid(ibv_context* context, uint8_t number, int index, ibv_gid* gid) {
  ibv_gid_entry entry{};
  const int error = _ibv_query_gid_ex(context, number, index, &entry, 0, sizeof entry);
  *gid = entry.gid;
  return error == 0 || error == ENODATA ? 0 : -1;
}

int ibv_query_pkey(ibv_context* context, uint8_t number, int index, __be16* pkey) {
  const Call call;
  const PortId id = device_of(context).port(number);
  if (id == 0 || static_cast<size_t>(index) >= kTableSize) {
    errno = ENOENT;  // libibverbs reads a file for each entry.
    return -1;
  }
  *pkey = htobe16(call->fabric.port(id).pkeys[index]);
  return 0;
}

ibv_pd* ibv_alloc_pd(ibv_context* context) {
  const Call call;
  ++static_cast<Context*>(context)->users;
  return new Domain{{context, ++call->domains}, 0};
}

int ibv_dealloc_pd(ibv_pd* handle) {
  const Call call;
  auto* domain = static_cast<Domain*>(handle);
  if (domain->users > 0) return errno = EBUSY;
  --static_cast<Context*>(domain->context)->users;
  delete domain;
  return 0;
}

ibv_mr* ibv_reg_mr(ibv_pd* domain, void* address, size_t size, int access) {
  const auto start = reinterpret_cast<uintptr_t>(address);
  const bool writable = (access & IBV_ACCESS_LOCAL_WRITE) != 0;
  const bool others_write = (access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) != 0;
  if (size == 0 || start + size < start || (others_write && !writable)) return refuse(EINVAL);
  if ((access & IBV_ACCESS_ON_DEMAND) != 0) return refuse(EOPNOTSUPP);
  if (!can_pin(start, size, writable)) return refuse(EFAULT);

  const Call call;
  Device& device = device_of(domain->context);
  const uint32_t key = device.regions < device.shape->max_mr ? call->keys.take() : 0;
  if (key == 0) return refuse(ENOMEM);
  ++device.regions;
  ++static_cast<Domain*>(domain)->users;
  ++call->counts.registrations;
  call->counts.remote_read_registrations += (access & IBV_ACCESS_REMOTE_READ) != 0;
  call->counts.relaxed_registrations += (access & IBV_ACCESS_RELAXED_ORDERING) != 0;
  call->counts.remote_write_registrations += (access & IBV_ACCESS_REMOTE_WRITE) != 0;
  const std::lock_guard lock(call->node);
  call->node.regions[key % kMaxRegions] = {key, domain->handle, access, start, size};
  return new ibv_mr{domain->context, domain, address, size, key, key, key | kRemoteKey};
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* domain, void* address, size_t size, uint64_t iova,
                         unsigned access) {
  if (iova != reinterpret_cast<uintptr_t>(address)) die("a region has an iova of its own");
  return ibv_reg_mr(domain, address, size, access);
}

int ibv_dereg_mr(ibv_mr* region) {
  const Call call;
  const std::lock_guard lock(call->node);
  Region& entry = call->node.regions[region->handle % kMaxRegions];
  if (entry.key != region->handle) die("a region is deregistered twice");
  entry.key = 0;
  call->keys.give_back(region->handle);
  --device_of(region->context).regions;
  --static_cast<Domain*>(region->pd)->users;
  delete region;
  return 0;
}

// In libibverbs' words, since tests look for them in messages.
const char* ibv_wc_status_str(ibv_wc_status status) {
  switch (status) {
    case IBV_WC_SUCCESS: return "success";
    case IBV_WC_LOC_LEN_ERR: return "local length error";
    case IBV_WC_LOC_PROT_ERR: return "local protection error";
    case IBV_WC_WR_FLUSH_ERR: return "Work Request Flushed Error";
    case IBV_WC_REM_INV_REQ_ERR: return "remote invalid request error";
    case IBV_WC_REM_ACCESS_ERR: return "remote access error";
    case IBV_WC_REM_OP_ERR: return "remote operation error";
    case IBV_WC_RETRY_EXC_ERR: return "transport retry counter exceeded";
    case IBV_WC_RNR_RETRY_EXC_ERR: return "RNR retry counter exceeded";
    default: return "unknown";
  }
}
