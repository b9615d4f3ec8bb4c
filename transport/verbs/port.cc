#include "transport/verbs/port.h"

#include <endian.h>
#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstdlib>
#include <span>

#include "base/system.h"

namespace pinion::transport::verbs {
namespace {

// RoCE v2 is routable, and IPv4 is the address that a cluster has surely set up.
int preference(const ibv_gid_entry& entry) {
  if (entry.gid_type != IBV_GID_TYPE_ROCE_V2) return 1;
  const auto address = std::bit_cast<in6_addr>(entry.gid);
  if (IN6_IS_ADDR_V4MAPPED(&address)) return 4;
  return IN6_IS_ADDR_LINKLOCAL(&address) ? 2 : 3;
}

class DeviceList {
 public:
  explicit DeviceList(const Library& verbs)
      : list_(verbs.list_devices(&count_), verbs.free_device_list) {}

  std::span<ibv_device*> all() const { return {list_.get(), list_ ? size_t(count_) : 0}; }

 private:
  int count_ = 0;
  std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list_;
};

// udev may have renamed the device.
bool has_driver(const ibv_device& device, std::string_view driver) {
  std::error_code unknown;
  const auto link = std::filesystem::path(device.ibdev_path) / "device/driver";
  return std::string_view(device.name).starts_with(driver) ||
         std::filesystem::read_symlink(link, unknown).filename().native().ends_with(driver);
}

// On Omni-Path and True Scale each post is a system call, and PSM is several times as fast.
bool emulates_verbs(const ibv_device& device) {
  return has_driver(device, "hfi1") || has_driver(device, "qib");
}

// The node's fast network, if that is not one for verbs. Its Ethernet is then for management.
const char* other_fabric(const DeviceList& devices) {
  for (const ibv_device* device : devices.all()) {
    if (emulates_verbs(*device)) return "Omni-Path";
    if (has_driver(*device, "efa")) return "EFA";
  }
  return access("/dev/cxi0", F_OK) == 0 ? "Slingshot" : nullptr;
}

bool lists(const std::vector<PortName>& names, const std::string& device, int port) {
  return std::ranges::any_of(names, [&](const PortName& name) {
    return name.device == device && (name.port == 0 || port == 0 || name.port == port);
  });
}

// Which ports the options allow. With port 0 it is asked about a whole device.
class Selection {
 public:
  Selection(const VerbsOptions& options, const DeviceList& devices)
      : options_(options),
        follows_site_(std::ranges::any_of(devices.all(), [&](const ibv_device* device) {
          return lists(options.site_ports, device->name, 0);
        })) {}

  bool allows(const std::string& device, int port) const {
    if (!options_.ports.empty()) return lists(options_.ports, device, port);
    if (!follows_site_) return true;
    const bool listed = lists(options_.site_ports, device, port);
    return options_.site_excludes ? port == 0 || !listed : listed;
  }

  const char* why_none() const {
    return !options_.ports.empty() ? "no such device or port as PINION_VERBS_DEVICE names"
           : follows_site_         ? "no RDMA device that UCX_NET_DEVICES allows"
                                   : "no RDMA device";
  }

 private:
  const VerbsOptions& options_;
  const bool follows_site_;
};

class Survey {
 public:
  Survey(const Library& verbs, const VerbsOptions& options, ibv_context& context)
      : verbs_(verbs), options_(options), context_(context) {}

  Result<Port> examine(uint8_t number, const ibv_device_attr& limits) const {
    Port port{context_.device->name, number, limits};
    // The ibv_query_port that libibverbs exports fills only the start of today's ibv_port_attr.
    auto* attributes = reinterpret_cast<_compat_ibv_port_attr*>(&port.attributes);
    const char* fault = nullptr;
    if (verbs_.query_port(&context_, number, attributes) != 0 ||
        port.attributes.state != IBV_PORT_ACTIVE) {
      fault = "is not active";
    } else if (limits.max_srq == 0 || limits.max_qp_rd_atom == 0 ||
               limits.max_qp_init_rd_atom == 0) {
      fault = "lacks shared receive queues or RDMA reads";
    } else if (!choose_gid(port)) {
      fault = options_.gid_index ? "has no GID at PINION_VERBS_GID_INDEX" : "has no GID";
    } else if (!choose_partition(port)) {
      fault = "is not in the partition that PINION_VERBS_PKEY names";
    }
    if (fault) return Failure{port.device + " port " + std::to_string(number) + " " + fault};
    std::error_code unknown;
    port.pci_path = std::filesystem::canonical(folder() + "/device", unknown);
    const std::string node = read_short_file(folder() + "/device/numa_node");
    port.numa_node = node.empty() ? -1 : std::atoi(node.c_str());
    return port;
  }

 private:
  std::string folder() const { return context_.device->ibdev_path; }

  // rdma-core has had the query with the type only since version 32.
  std::optional<ibv_gid_entry> gid_at(const Port& port, int index) const {
    ibv_gid_entry entry{};
    if (verbs_.query_typed_gid) {
      const int error =
          verbs_.query_typed_gid(&context_, port.number, index, &entry, 0, sizeof entry);
      return error == 0 ? std::optional(entry) : std::nullopt;
    }
    if (verbs_.query_gid(&context_, port.number, index, &entry.gid) != 0 ||
        (entry.gid.global.subnet_prefix == 0 && entry.gid.global.interface_id == 0)) {
      return std::nullopt;
    }
    const std::string type = read_short_file(folder() + "/ports/" + std::to_string(port.number) +
                                             "/gid_attrs/types/" + std::to_string(index));
    if (type.starts_with("RoCE v2")) entry.gid_type = IBV_GID_TYPE_ROCE_V2;
    return entry;
  }

  // A site with lossless RoCE keeps one class free of drops. MLNX_OFED shows it as "Global
  // tclass=N"; failing that, UCX takes 106, so that is what such fabrics are set up for.
  uint8_t traffic_class_for(const Port& port, const ibv_gid_entry& entry) const {
    constexpr unsigned kUsualClass = 106;
    if (options_.traffic_class) return *options_.traffic_class;
    if (entry.gid_type != IBV_GID_TYPE_ROCE_V2) return 0;
    unsigned found = kUsualClass;
    const std::string text =
        read_short_file(folder() + "/tc/" + std::to_string(port.number) + "/traffic_class");
    constexpr std::string_view kLabel = "Global tclass=";
    if (text.starts_with(kLabel)) {
      std::from_chars(text.data() + kLabel.size(), text.data() + text.size(), found);
    }
    return found;
  }

  bool choose_gid(Port& port) const {
    int best = 0;
    const int first = options_.gid_index.value_or(0);
    const int end = options_.gid_index || !port.is_roce() ? first + 1 : port.attributes.gid_tbl_len;
    for (int index = first; index < end; ++index) {
      const auto entry = gid_at(port, index);
      if (!entry || preference(*entry) <= best) continue;
      best = preference(*entry);
      port.gid_index = index;
      port.gid = entry->gid;
      port.traffic_class = traffic_class_for(port, *entry);
    }
    return best > 0;
  }

  // Two limited members of a partition cannot talk, so the default is the first with full rights.
  bool choose_partition(Port& port) const {
    constexpr unsigned kFullMember = 0x8000;
    bool found = !options_.partition;
    for (int index = 0; !port.is_roce() && index < port.attributes.pkey_tbl_len; ++index) {
      __be16 entry = 0;
      if (verbs_.query_pkey(&context_, port.number, index, &entry) != 0) continue;
      const unsigned partition = be16toh(entry) & ~kFullMember;
      const bool full = (be16toh(entry) & kFullMember) != 0;
      const bool wanted =
          options_.partition ? partition == (*options_.partition & ~kFullMember) : full;
      if (partition == 0 || !wanted) continue;
      port.partition_index = index;
      found = true;
      if (full) break;
    }
    return found || port.is_roce();
  }

  const Library& verbs_;
  const VerbsOptions& options_;
  ibv_context& context_;
};

}  // namespace

std::string Port::describe() const {
  return device + " port " + std::to_string(number) +
         (is_roce() ? " (RoCE, GID " + std::to_string(gid_index) + ")" : " (InfiniBand)");
}

// Each bit of `active_width` and of `active_speed` stands for one entry of its table. Rates from
// XDR on show as NDR here.
int Port::rate() const {
  constexpr std::array kLanes = {1, 4, 8, 12, 2, 0, 0, 0, 0};
  constexpr std::array kLaneRates = {25, 50, 100, 100, 140, 250, 500, 1000, 0};
  return kLanes[std::countr_zero(attributes.active_width)] *
         kLaneRates[std::countr_zero(attributes.active_speed)];
}

Owned<ibv_context> open_device(const Library& verbs, const std::string& name) {
  const DeviceList devices(verbs);
  errno = ENODEV;
  for (ibv_device* device : devices.all()) {
    if (name == device->name) return {verbs.open_device(device), verbs.close_device};
  }
  return {nullptr, verbs.close_device};
}

Result<std::vector<Port>> usable_ports(const VerbsOptions& options, bool only_fast) {
  auto loaded = Library::load();
  if (!loaded) return loaded.failure();
  const Library& verbs = **loaded;
  const DeviceList devices(verbs);
  const Selection selection(options, devices);
  only_fast = only_fast && options.ports.empty();
  const char* better_than_roce = only_fast ? other_fabric(devices) : nullptr;

  std::vector<Port> ports;
  std::string faults;
  const auto note = [&](const Failure& fault) {
    faults.append(faults.empty() ? "" : ", ").append(fault.reason);
  };
  for (ibv_device* device : devices.all()) {
    const std::string name = device->name;
    if (!selection.allows(name, 0)) continue;
    if (device->transport_type != IBV_TRANSPORT_IB) {
      note({name + " is neither InfiniBand nor RoCE"});
      continue;
    }
    if (only_fast && emulates_verbs(*device)) {
      note({"verbs on " + name + " are slower than the host MPI's own path"});
      continue;
    }
    const Owned<ibv_context> context(verbs.open_device(device), verbs.close_device);
    ibv_device_attr limits{};
    if (!context || verbs.query_device(context.get(), &limits) != 0) {
      note(Failure::from_errno(name.c_str()));
      continue;
    }
    const Survey survey(verbs, options, *context);
    for (int number = 1; number <= limits.phys_port_cnt; ++number) {
      if (!selection.allows(name, number)) continue;
      auto port = survey.examine(number, limits);
      if (!port) {
        note(port.failure());
      } else if (better_than_roce && port->is_roce()) {
        note({"verbs on " + name + " are slower than the host MPI's own path over " +
              better_than_roce});
      } else {
        ports.push_back(std::move(*port));
      }
    }
  }
  if (!ports.empty()) return ports;
  return Failure{faults.empty() ? selection.why_none() : faults};
}

}  // namespace pinion::transport::verbs
