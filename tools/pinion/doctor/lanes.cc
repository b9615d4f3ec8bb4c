// The checks of the lanes, and of what they rest on.

#include <sys/mman.h>
#include <sys/resource.h>

#include <array>

#include "tools/pinion/doctor/checks.h"
#include "tools/pinion/doctor/pair.h"
#include "tools/pinion/paths.h"
#include "tools/pinion/text.h"
#include "transport/verbs/verbs_lane.h"

namespace pinion::doctor {
namespace {

namespace verbs = transport::verbs;

constexpr const char* kNoDevice = "no RDMA device";
constexpr const char* kRaiseLimit =
    "Raise ulimit -l: memlock in /etc/security/limits.conf, LimitMEMLOCK=infinity for slurmd or "
    "sshd, or --ulimit memlock=-1 for a container.";

constexpr std::array kShmRemedies = {
    Remedy{"ulimit -f", "Raise ulimit -f to some megabytes for each rank of a node."},
    Remedy{"/proc/", "Mount /proc, and let processes of one user see each other there."},
    Remedy{"",
           "Allow memfd_create and shared mappings in the container's policy and under ulimit -v. "
           "PINION_LANES=host does without the lane."},
};

constexpr std::array kVerbsRemedies = {
    Remedy{"ulimit -l", kRaiseLimit},
    Remedy{"PINION_VERBS_",
           "Correct that variable, or unset it. ibv_devinfo -v lists the choices."},
    Remedy{kNoDevice,
           "Load the adapter's driver and ib_uverbs, install its provider (Debian: "
           "ibverbs-providers), and give a container /dev/infiniband."},
    Remedy{"libibverbs", "Install libibverbs (Debian: libibverbs1)."},
    Remedy{"Permission denied", "Give this user read and write access to /dev/infiniband/uverbs*."},
    Remedy{"is not active",
           "Check the cable and the link. An InfiniBand fabric also needs a subnet manager."},
    Remedy{"has no GID", "Give the port's network interface an IP address."},
    Remedy{"lacks shared receive", "Pinion cannot use this device; the host MPI may."},
    Remedy{"is neither", "Pinion cannot use this device; the host MPI may."},
    Remedy{"",
           "Try the port with ibv_rc_pingpong, and read dmesg. PINION_VERBS_DEVICE and "
           "PINION_VERBS_GID_INDEX choose another port or address; PINION_LANES=shm does without."},
};

Answer pass_messages(LaneName lane, const Settings& settings) {
  return on_pair(lane, settings, [&](Rank& rank) -> Answer {
    for (const size_t size : {sizeof(uint64_t), kLongMessage}) {
      const std::vector<std::byte> out = pattern(size, rank.self());
      std::vector<std::byte> in(size);
      if (auto failure = rank.swap(Buffer::of(out.data(), size), Buffer::of(in.data(), size))) {
        return *failure;
      }
      if (in != pattern(size, rank.other())) return Failure{"a message arrived changed"};
    }
    return rank.note_on(lane);
  });
}

// Why one sibling cannot read or write the other's memory, or nothing.
Answer copy_across(Rank& rank) {
  constexpr size_t kSize = 64 * kKiB;
  transport::Lane& lane = *rank.fabric.routes()[rank.other()];
  const std::vector<std::byte> own = pattern(kSize, rank.self());
  std::vector<std::byte> read(kSize);
  std::vector<std::byte> written(kSize);
  const auto expose = [&](const auto& bytes) {
    return lane.expose(Range::of(bytes.data(), kSize), cache::kLocalWrite);
  };
  const auto theirs =
      rank.bootstrap.gather(std::array{expose(own).memory, expose(written).memory})[rank.other()];
  std::string refusal;
  if (lane.read(rank.other(), theirs[0], expose(read), 0, kSize, 0) !=
      transport::Lane::Read::kDone) {
    refusal = Failure::from_errno("process_vm_readv").reason;
  } else if (!lane.node->write(rank.other(), Range::of(own.data(), kSize), theirs[1])) {
    refusal = Failure::from_errno("process_vm_writev").reason;
  }
  if (rank.bootstrap.first_rank_with(!refusal.empty())) return refusal;
  if (read != pattern(kSize, rank.other()) || written != read) return Failure{"wrong bytes came"};
  return refusal;
}

// A line "DEVICE PORT" for each.
Answer list_ports() {
  auto loaded = verbs::Library::load();
  if (!loaded) return loaded.failure();
  const verbs::Library& library = **loaded;
  std::string lines;
  for (ibv_device** entry = library.list_devices(nullptr); entry && *entry; ++entry) {
    const verbs::Owned<ibv_context> context(library.open_device(*entry), library.close_device);
    ibv_device_attr limits{};
    // The first port of a device that does not open is listed too, so that its probe says why.
    if (!context || library.query_device(context.get(), &limits) != 0) limits.phys_port_cnt = 1;
    for (int port = 1; port <= limits.phys_port_cnt; ++port) {
      lines += formatted("%s %d\n", (*entry)->name, port);
    }
  }
  return lines;
}

// The kernel knows an adapter even where libibverbs cannot reach it.
bool kernel_has_adapter() { return !matching_paths("/sys/class/infiniband/*").empty(); }

}  // namespace

Finding check_shm(const Settings& settings) {
  const Answer note = pass_messages(LaneName::kShm, settings);
  if (note) return {"shm", Status::kOk, "two processes exchanged short and long messages"};
  const std::string& cause = note.failure().reason;
  return {"shm", Status::kFailed, cause, remedy_for(cause, kShmRemedies)};
}

Finding check_cross_memory(const Settings& settings) {
  const Answer refusal = on_pair(LaneName::kShm, settings, copy_across);
  if (refusal && (*refusal).empty()) {
    return {"cross-memory", Status::kOk, "siblings read and wrote each other's memory"};
  }
  const bool by_yama = std::atoi(read_short_file("/proc/sys/kernel/yama/ptrace_scope").c_str()) > 0;
  const char* remedy = by_yama ? "Yama keeps siblings apart: sysctl kernel.yama.ptrace_scope=0."
                               : "Allow process_vm_readv and process_vm_writev in the container's "
                                 "policy, as Docker's --cap-add=SYS_PTRACE does.";
  if (!refusal) return {"cross-memory", Status::kFailed, refusal.failure().reason, remedy};
  return {"cross-memory", Status::kLimited, *refusal + "; long messages are copied twice", remedy};
}

Finding check_verbs(const Settings& settings) {
  const Answer note = pass_messages(LaneName::kVerbs, settings);
  if (note) {  // "on, by PORT; ..."
    return {"verbs", Status::kOk,
            "two processes exchanged messages" + (*note).substr((*note).find(' '))};
  }
  const std::string& cause = note.failure().reason;
  const bool asked_for = !settings.options.verbs.ports.empty() ||
                         (settings.options.lanes.verbs && !settings.options.lanes.automatic);
  const bool none_seen = cause == kNoDevice || mentions(cause, "libibverbs.so");
  if (none_seen && !asked_for && !kernel_has_adapter()) {
    return {"verbs", Status::kAbsent, kNoDevice};
  }
  return {"verbs", Status::kFailed, cause, remedy_for(cause, kVerbsRemedies)};
}

// A job needs only one port, so a bad one is no failure of the machine's: `check_verbs` decides.
Findings check_ports(const Settings& settings) {
  Findings findings;
  const Answer ports = in_child(list_ports, settings.seconds);
  for (const std::string& line : split(ports ? *ports : "", "\n")) {
    const Words port = split(line, " ");
    Settings named = settings;
    named.options.verbs.ports = {{port[0], std::atoi(port[1].c_str())}};
    const Finding tried = check_verbs(named);
    findings.push_back({"port", tried.status == Status::kOk ? Status::kOk : Status::kLimited,
                        tried.detail.substr(0, tried.detail.find("; the cache")), tried.remedy,
                        joined(port, ":")});
  }
  return findings;
}

Finding check_locked_memory(bool has_adapter) {
  // A cache of less has to register a typical application's buffers again and again.
  constexpr size_t kAmpleCache = 256 * kMiB;
  rlimit locked{};
  getrlimit(RLIMIT_MEMLOCK, &locked);
  std::string detail = "ulimit -l is ";
  detail += locked.rlim_cur == RLIM_INFINITY ? "unlimited" : size_text(locked.rlim_cur);
  if (!has_adapter) return {"locked-memory", Status::kOk, detail + "; only verbs needs any"};

  const size_t lane_bytes = verbs::Sizes::for_this_node(1).most_pinned(0);
  const Mapping memory = Mapping::anonymous(lane_bytes);
  if (mlock(memory.data(), memory.size()) != 0) {
    detail += ", and the lane's " + size_text(lane_bytes) + " cannot be locked";
    return {"locked-memory", Status::kLimited, detail, kRaiseLimit};
  }
  const size_t cache_bytes = cache::Limits::for_this_node(1, lane_bytes).bytes;
  if (!locked_memory_limit() || cache_bytes >= kAmpleCache) {
    return {"locked-memory", Status::kOk, detail};
  }
  detail += ", which leaves the cache " + size_text(cache_bytes);
  return {"locked-memory", Status::kLimited, detail, kRaiseLimit};
}

}  // namespace pinion::doctor
