#include "tests/fake_verbs/fabric.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "tests/fake_verbs/channels.h"

namespace fake_verbs {
namespace {

constexpr off_t kNodeSize = 64 << 20;  // A multiple of any page size. Rings get what Node leaves.

// A process holds a record lock on the byte with its Node's index, which the kernel drops when it
// dies. The byte after those is held while joining.
constexpr off_t kDoor = kMaxNodes;

flock bytes(short type, off_t start, off_t count) {
  flock range{};
  range.l_type = type;
  range.l_start = start;
  range.l_len = count;
  return range;
}

void set_lock(int file, short type, off_t byte) {
  flock range = bytes(type, byte, 1);
  if (TEMP_FAILURE_RETRY(fcntl(file, F_SETLKW, &range)) != 0) die("cannot lock the fabric: %m");
}

bool held_by_others(int file, off_t start, off_t count) {
  flock range = bytes(F_WRLCK, start, count);
  if (fcntl(file, F_GETLK, &range) != 0) die("cannot ask for the fabric's locks: %m");
  return range.l_type != F_UNLCK;
}

}  // namespace

uint64_t Elements::bytes() const {
  uint64_t total = 0;
  for (const ibv_sge& element : all()) total += element.length;
  return total;
}

void Node::lock() {
  if (pthread_mutex_lock(&mutex) == EOWNERDEAD) pthread_mutex_consistent(&mutex);
}

void Node::unlock() { pthread_mutex_unlock(&mutex); }

Endpoint* Node::find(uint32_t number) {
  Endpoint& endpoint = endpoints[number % kMaxQueuePairs];
  return number != 0 && endpoint.number == number ? &endpoint : nullptr;
}

bool Node::allows(uint32_t domain, uint32_t key, uint64_t start, uint64_t size, int access) const {
  const Region& region = regions[key % kMaxRegions];
  return key != 0 && region.key == key && region.domain == domain &&
         (region.access & access) == access && start >= region.start && size <= region.size &&
         start - region.start <= region.size - size;
}

bool Node::allows(uint32_t domain, const Elements& elements, int access) const {
  for (const ibv_sge& element : elements.all()) {
    if (!allows(domain, element.lkey, element.addr, element.length, access)) return false;
  }
  return true;
}

void Node::complete(Offset queue, Completion completion) {
  Ring<Completion>& completions = ring<Completion>(queue);
  if (completions.size() == completions.capacity) {
    die("a completion queue of %lu entries overflows in process %d", completions.capacity, pid);
  }
  if (completion.visible.status != IBV_WC_SUCCESS) {  // Only these fields are defined then.
    const ibv_wc full = completion.visible;
    std::memset(&completion.visible, 0x5a, sizeof completion.visible);
    completion.visible.wr_id = full.wr_id;
    completion.visible.status = full.status;
    completion.visible.qp_num = full.qp_num;
    completion.visible.vendor_err = 0;
  }
  completions.push(completion);
  notify(pid, completions.notification,
         completion.solicited || completion.visible.status != IBV_WC_SUCCESS);
}

void Node::fail(Endpoint& endpoint) {
  endpoint.state = IBV_QPS_ERR;
  if (endpoint.shares_receives) return;
  for (Ring<Receive>& receives = ring<Receive>(endpoint.receives); receives.size() > 0;) {
    ibv_wc flushed{};
    flushed.wr_id = receives.pop().id;
    flushed.status = IBV_WC_WR_FLUSH_ERR;
    flushed.qp_num = endpoint.number;
    complete(endpoint.receive_completions, {flushed, 0});
  }
}

Fabric::Fabric(const Settings& settings)
    : file_(open((settings.folder + "/verbs.fabric").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600)) {
  if (file_ < 0) die("%s/verbs.fabric: %m", settings.folder.c_str());
  set_lock(file_, F_WRLCK, kDoor);
  const bool abandoned = !held_by_others(file_, 0, kMaxNodes);
  if (abandoned && ftruncate(file_, 0) != 0) die("cannot empty the fabric: %m");
  index_ = lseek(file_, 0, SEEK_END) / kNodeSize;
  if (index_ >= kMaxNodes) die("more than %u processes have joined the fabric", kMaxNodes);
  if (ftruncate(file_, (index_ + 1) * kNodeSize) != 0) die("cannot extend the fabric: %m");

  Node& node = *(nodes_[index_] = map(index_));
  pthread_mutexattr_t kind;
  pthread_mutexattr_init(&kind);
  pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(&node.mutex, &kind);
  node.pid = getpid();
  node.stray_datagrams = settings.faults.stray_datagrams;
  node.link_down = settings.faults.link_down == 0;
  for (const Shape& device : settings.devices) {
    if (node.port_count + device.ports.size() > kMaxPorts) die("over %zu ports", kMaxPorts);
    for (const Port& each : device.ports) node.ports[node.port_count++] = each;
  }
  prctl(PR_SET_PTRACER, getppid(), 0, 0, 0);  // Under Yama, admits the launcher's other children.
  set_lock(file_, F_WRLCK, index_);
  set_lock(file_, F_UNLCK, kDoor);
}

Node* Fabric::map(uint32_t index) const {
  void* node =
      mmap(nullptr, kNodeSize, PROT_READ | PROT_WRITE, MAP_SHARED, file_, index * kNodeSize);
  if (node == MAP_FAILED) die("cannot map the fabric: %m");
  madvise(node, kNodeSize, MADV_RANDOM);  // Reading ahead would fill the page cache with holes.
  return static_cast<Node*>(node);
}

Node* Fabric::owner(PortId id) {
  const size_t index = (id - 1U) / kMaxPorts;
  if (index >= kMaxNodes || (index != index_ && !held_by_others(file_, index, 1))) return nullptr;
  if (nodes_[index] == nullptr) nodes_[index] = map(index);
  return (id - 1U) % kMaxPorts < nodes_[index]->port_count ? nodes_[index] : nullptr;
}

ibv_gid Fabric::gid(PortId id, size_t index) const {
  const uint8_t high = id >> 8;
  const uint8_t low = id & 0xff;
  switch (port(id).gids[index]) {
    case Gid::kEmpty: return {};
    case Gid::kV2Ip4: return {{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 10, 0, high, low}};
    case Gid::kV2Ip6: return {{0xfd, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, high, low}};
    default: return {{0xfe, 0x80, 0, 0, 0, 0, 0, 0, 2, 0, 0, 0xff, 0xfe, 0, high, low}};
  }
}

bool Fabric::has_gid(PortId id, const ibv_gid& wanted, Gid source) const {
  for (size_t index = 0; index < kTableSize; ++index) {
    if (port(id).gids[index] != source) continue;
    return std::memcmp(gid(id, index).raw, wanted.raw, sizeof wanted.raw) == 0;
  }
  return false;
}

PortId Fabric::route(PortId from, const ibv_ah_attr& path) {
  const Port& source = port(from);
  const ibv_gid& wanted = path.grh.dgid;
  const PortId to = source.ethernet ? wanted.raw[14] << 8 | wanted.raw[15] : path.dlid;
  const Node* receiver = owner(to);
  if (receiver == nullptr || receiver->link_down || node_of(from).link_down) return 0;
  const Port& target = port(to);
  const bool joined = source.state == IBV_PORT_ACTIVE && target.state == IBV_PORT_ACTIVE &&
                      source.ethernet == target.ethernet &&
                      std::strcmp(source.fabric, target.fabric) == 0;
  const bool accepted =
      path.is_global ? has_gid(to, wanted, source.gids[path.grh.sgid_index]) : !target.grh_required;
  return joined && accepted ? to : 0;
}

Offset Fabric::allocate(uint64_t size) {
  for (Block& block : blocks_) {
    if (block.used || block.size < size) continue;
    block.used = true;
    return block.offset;
  }
  const Offset end = blocks_.empty() ? sizeof(Node) : blocks_.back().offset + blocks_.back().size;
  if (end + size > kNodeSize) return 0;
  blocks_.push_back({end, size, true});
  return end;
}

void Fabric::destroy_ring(Offset offset) {
  for (Block& block : blocks_) {
    if (block.offset == offset) block.used = false;
  }
}

bool same_partition(uint16_t one, uint16_t other) {
  constexpr uint16_t kFullMember = 0x8000;
  const int partition = one & ~kFullMember;
  return partition != 0 && partition == (other & ~kFullMember) &&
         ((one | other) & kFullMember) != 0;
}

}  // namespace fake_verbs
