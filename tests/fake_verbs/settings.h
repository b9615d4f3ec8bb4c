// A strict double of libibverbs, on which the ranks of one machine run the verbs lane. This header
// has its variables, which each process reads for itself at its first call.
//
// FAKE_VERBS_DIR is the folder (default: the current one) where processes meet, in `verbs.fabric`,
// and where each leaves verbs.RANK.json: see Counts in adapter.h.
//
// FAKE_VERBS_DEVICES lists devices with `;` between them, each as `key=value,key=value`. Unset, it
// means one device with the defaults; empty, none.
//
//   name                  mlx5_N
//   ports                 1
//   numa                  -1, written to IBDEV_PATH/device/numa_node
//   inline                828 bytes
//   max_msg_sz            1073741824, which is also the most
//   rd_atom               16
//   max_qp_wr, max_srq_wr, max_cqe, max_qp, max_srq, max_mr: see Shape
//   pkeys                 0xffff; a table such as 0x7fff+0x8001
//   gids                  v1+v2ll+v1+v2ip4; a table of v1, v2ll, v2ip6, v2ip4 and empty, for RoCE
//
// These take a value for each port, joined by `+`; the last one serves the remaining ports.
//
//   link                  ib, or eth
//   state                 active, or down, init, armed
//   fabric                a; ports reach only those with the same name and link
//   width, speed          2 and 32, the codes of 4X and EDR
//   mtu                   4096 on ib and 1024 on eth, in bytes
//   grh_required          0, or 1
//
// FAKE_VERBS_FAULTS lists faults with `,` between them. Everything is counted from 1.
//
//   drop_datagrams=F-L    loses these outgoing datagrams; `F-` and `F` lose all from F on
//   fail_send=N           the Nth RC send ends in IBV_WC_REM_OP_ERR, and its queue pair fails
//   fail_read=N           the Nth read ends in IBV_WC_REM_ACCESS_ERR, and its queue pair fails
//   fail_striped_read=N   the same, among the reads on another adapter than the first RC one's
//   stall_read=N          the Nth read lies still until the next post to its queue pair
//   link_down=N           after N RC requests nothing goes in or out, and the ports say "down"
//   stray_datagrams=1     before each datagram come a copy with a bit of its first byte flipped,
//                         its first half, and a copy with all bytes after the first 16 inverted;
//                         they take only the receives that the datagram itself leaves over
//   fatal=N               after N RC requests the adapter stands still, with no completion, and
//                         raises IBV_EVENT_DEVICE_FATAL
//   queue_pairs=N         only N RC queue pairs can be made, whatever the device says
//   old_kernel=1          ibv_is_fork_initialized says that ibv_fork_init is needed
//   no_channel=1          ibv_create_comp_channel fails with EMFILE
//
// Misuse gets the error that mlx5 gives. Where an adapter would go wrong in silence, the process
// aborts after a line that starts with "fake verbs: ". Queues hold exactly what was asked for.
//
// Nothing is pinned: bytes move by cross-memory calls, so a registration neither goes stale nor
// counts against `ulimit -l`. RDMA writes, atomics and immediate data are left out.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <string>
#include <vector>

namespace fake_verbs {

constexpr size_t kTableSize = 16;  // Of GIDs and of partition keys.
constexpr size_t kMaxPorts = 16;   // Of all devices of a process.
constexpr uint32_t kMaxQueuePairs = 1 << 14;
constexpr uint32_t kMaxRegions = 1 << 18;
constexpr uint64_t kNever = UINT64_MAX;

enum class Gid : uint8_t { kEmpty, kInfiniBand, kV1, kV2LinkLocal, kV2Ip6, kV2Ip4 };

// Plain data, since other processes read it.
struct Port {
  bool ethernet = false;
  bool grh_required = false;
  ibv_port_state state = IBV_PORT_ACTIVE;
  ibv_mtu mtu = IBV_MTU_4096;
  uint8_t width = 2;
  uint8_t speed = 32;
  char fabric[32] = "a";
  uint16_t pkeys[kTableSize] = {0xffff};
  Gid gids[kTableSize] = {Gid::kInfiniBand};
};

struct Shape {
  std::string name;
  std::vector<Port> ports;
  int numa = -1;
  uint32_t max_inline = 828;
  uint32_t max_msg_sz = 1 << 30;
  uint32_t max_qp_wr = 32768;
  uint32_t max_srq = 1 << 23;
  uint32_t max_srq_wr = 32767;
  uint32_t max_cqe = (1 << 22) - 1;
  uint32_t max_mr = kMaxRegions;
  uint32_t max_qp = kMaxQueuePairs;
  uint32_t rd_atom = 16;
};

struct Faults {
  uint64_t first_dropped = kNever;
  uint64_t last_dropped = kNever;
  uint64_t fail_send = kNever;
  uint64_t fail_read = kNever;
  uint64_t fail_striped_read = kNever;
  uint64_t stall_read = kNever;
  uint64_t link_down = kNever;
  uint64_t fatal = kNever;
  uint64_t queue_pairs = kNever;
  bool old_kernel = false;
  bool stray_datagrams = false;
  bool no_channel = false;
};

struct Settings {
  std::string folder;  // Absolute.
  std::string rank;
  std::vector<Shape> devices;
  Faults faults;
};

// Aborts on a key or a value that it does not know.
Settings read_settings();

[[noreturn, gnu::format(printf, 1, 2)]] void die(const char* format, ...);

}  // namespace fake_verbs
