#include "transport/verbs/port.h"

#include <endian.h>
#include <netinet/in.h>
#include <sys/syscall.h>

#include <array>
#include <bit>
#include <cstdlib>
#include <tuple>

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

// In tenths of a gigabit a second. Each bit of `active_width` and of `active_speed` stands for one
// entry of its table.
int rate_of(const ibv_port_attr& port) {
  constexpr std::array kLanes = {1, 4, 8, 12, 2, 0, 0, 0, 0};
  constexpr std::array kLaneRates = {25, 50, 100, 100, 140, 250, 500, 1000, 0};
  return kLanes[std::countr_zero(port.active_width)] *
         kLaneRates[std::countr_zero(port.active_speed)];
}

// The NUMA distance from this processor to the adapter. 0 on the same node, or if the adapter's
// node is not known.
int distance_to(const ibv_device& device) {
  unsigned own_node = 0;
  const std::string node = read_short_file(std::string(device.ibdev_path) + "/device/numa_node");
  const int wanted = node.empty() ? -1 : std::atoi(node.c_str());
  if (wanted < 0 || syscall(SYS_getcpu, nullptr, &own_node, nullptr) != 0 ||
      wanted == static_cast<int>(own_node)) {
    return 0;
  }
  std::string row =
      read_short_file("/sys/devices/system/node/node" + std::to_string(own_node) + "/distance");
  char* next = row.data();
  long distance = 0;
  for (int column = 0; column <= wanted; ++column) distance = std::strtol(next, &next, 10);
  return distance > 0 ? static_cast<int>(distance) : UINT8_MAX;
}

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
    port.distance = distance_to(*context_.device);
    return port;
  }

 private:
  bool choose_gid(Port& port) const {
    int best = 0;
    const int first = options_.gid_index.value_or(0);
    const int end = options_.gid_index || !port.is_roce() ? first + 1 : port.attributes.gid_tbl_len;
    for (int index = first; index < end; ++index) {
      ibv_gid_entry entry{};
      if (verbs_.query_gid(&context_, port.number, index, &entry, 0, sizeof entry) != 0 ||
          preference(entry) <= best) {
        continue;
      }
      best = preference(entry);
      port.gid_index = index;
      port.gid = entry.gid;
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

bool is_better(const Port& port, const Port& other) {
  const auto rank = [](const Port& each) {
    return std::tuple(!each.is_roce(), rate_of(each.attributes), -each.distance);
  };
  return rank(port) > rank(other);
}

}  // namespace

std::string Port::describe() const {
  return device + " port " + std::to_string(number) +
         (is_roce() ? " (RoCE, GID " + std::to_string(gid_index) + ")" : " (InfiniBand)");
}

Result<OpenPort> open_best_port(const Library& verbs, const VerbsOptions& options) {
  const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> devices(verbs.list_devices(nullptr),
                                                                     verbs.free_device_list);
  std::optional<OpenPort> best;
  std::string faults;
  const auto note = [&](const Failure& fault) {
    faults.append(faults.empty() ? "" : ", ").append(fault.reason);
  };
  for (ibv_device** entry = devices.get(); entry && *entry; ++entry) {
    const std::string name = (*entry)->name;
    if (!options.device.empty() && options.device != name) continue;
    Owned<ibv_context> context(verbs.open_device(*entry), verbs.close_device);
    ibv_device_attr limits{};
    if (!context || verbs.query_device(context.get(), &limits) != 0) {
      note(Failure::from_errno(name.c_str()));
      continue;
    }
    if ((*entry)->transport_type != IBV_TRANSPORT_IB) {
      note({name + " is neither InfiniBand nor RoCE"});
      continue;
    }
    const Survey survey(verbs, options, *context);
    for (int number = 1; number <= limits.phys_port_cnt; ++number) {
      if (options.port != 0 && options.port != number) continue;
      auto port = survey.examine(number, limits);
      if (!port) {
        note(port.failure());
      } else if (!best || is_better(*port, best->port)) {
        best = OpenPort{*port, std::move(context ? context : best->context)};
      }
    }
  }
  if (best) return std::move(*best);
  if (!faults.empty()) return Failure{faults};
  return Failure{options.device.empty() ? "no RDMA device"
                                        : "no such device or port as PINION_VERBS_DEVICE names"};
}

}  // namespace pinion::transport::verbs
