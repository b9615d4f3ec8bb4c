#include "transport/verbs/verbs_lane.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "base/log.h"

namespace pinion::transport::verbs {
namespace {

// Starts every send. Alone, it only returns credits, and needs none itself.
struct Prefix {
  Peer from;
  uint32_t credits;
};

constexpr size_t kFragmentSize = 8 * kKiB;
// Above this, a read from a cached registration beats the two copies.
constexpr size_t kEagerLimit = 16 * kKiB;
constexpr size_t kPayloadOffset = sizeof(Prefix) + sizeof(Header);
constexpr size_t kSlotSize = round_up(kPayloadOffset + kFragmentSize, kCacheLine);

// Work request ids: receives, then sends, then reads. The slots come to 2.5 MiB, which leaves most
// of the usual `ulimit -l` of 8 MiB to the cache.
constexpr size_t kFirstSend = 256;
constexpr size_t kFirstRead = kFirstSend + 64;
constexpr size_t kWorkRequests = kFirstRead + 32;

// Credits ride on packets that go the other way; this many are worth a send of their own.
constexpr uint32_t kCreditsWorthSending = Connection::kCredits / 2;

}  // namespace

size_t VerbsLane::pinned_bytes() { return kFirstRead * kSlotSize; }

VerbsLane::VerbsLane(const Settings& settings, std::unique_ptr<Device> device)
    : Lane({Reach::kNetwork, kFragmentSize, kEagerLimit, counters.bytes_sent_verbs}),
      self_(settings.self),
      device_(std::move(device)),
      cache_(*device_, settings.watcher, settings.limits),
      work_(kWorkRequests) {
  for (size_t id = kFirstSend; id < kWorkRequests; ++id) {
    (id < kFirstRead ? free_sends_ : free_reads_).push_back(id);
  }
}

Result<std::unique_ptr<VerbsLane>> VerbsLane::open(const Settings& settings) {
  auto device = Device::open();
  if (!device) return device.failure();
  std::unique_ptr<VerbsLane> lane(new VerbsLane(settings, std::move(*device)));
  if (auto failure = lane->create_queues(settings.secret)) return *failure;
  return lane;
}

std::optional<Failure> VerbsLane::create_queues(uint64_t secret) {
  auto slots = device_->create_slots(kFirstRead, kSlotSize);
  if (!slots) return slots.failure();
  slots_ = std::move(*slots);
  completions_ = device_->create_cq(kWorkRequests);
  if (!completions_) return Failure::from_errno("cannot make a completion queue");
  receives_ = device_->create_srq(kFirstSend);
  bool good = receives_ != nullptr;
  for (size_t slot = 0; good && slot < kFirstSend; ++slot) good = post_receive(slot);
  if (!good) return Failure::from_errno("cannot make a shared receive queue");
  auto datagrams = Datagrams::open(*device_, self_, secret);
  if (!datagrams) return datagrams.failure();
  datagrams_ = std::move(*datagrams);
  connections_.emplace(*device_, *datagrams_, *completions_, *receives_);
  return std::nullopt;
}

bool VerbsLane::post_receive(size_t slot) {
  ibv_sge element = slots_.element(slot, kSlotSize);
  ibv_recv_wr request{slot, nullptr, &element, 1};
  ibv_recv_wr* rejected = nullptr;
  return ibv_post_srq_recv(receives_.get(), &request, &rejected) == 0;
}

bool VerbsLane::send(Peer to, const Header& header, const Buffer& payload, size_t position,
                     size_t size) {
  Connection& connection = connections_->to(to);
  if (!connection.can_post() || connection.credits == 0 || free_sends_.empty()) return false;
  std::byte* packet = slots_.at(free_sends_.back());
  std::memcpy(packet + sizeof(Prefix), &header, sizeof header);
  payload.pack(position, size, packet + kPayloadOffset);
  --connection.credits;
  post_packet(connection, kPayloadOffset + size);
  return true;
}

// Sends the last free slot.
void VerbsLane::post_packet(Connection& connection, size_t size) {
  ibv_send_wr request{};
  request.wr_id = free_sends_.back();
  request.opcode = IBV_WR_SEND;
  request.send_flags = size <= connection.inline_size ? IBV_SEND_INLINE : 0;
  free_sends_.pop_back();
  const Prefix prefix{self_, std::exchange(connection.credits_owed, 0)};
  std::memcpy(slots_.at(request.wr_id), &prefix, sizeof prefix);
  work_[request.wr_id] = {&connection};
  post(connection, request, slots_.element(request.wr_id, size));
}

void VerbsLane::post(Connection& connection, ibv_send_wr& request, ibv_sge element) {
  request.sg_list = &element;
  request.num_sge = 1;
  ibv_send_wr* rejected = nullptr;
  if (const int error = ibv_post_send(connection.qp.get(), &request, &rejected)) {
    fatal("verbs: rank %d cannot send to rank %d: %s", self_, connection.peer, strerror(error));
  }
  ++connection.posted;
}

Exposure VerbsLane::expose(Range memory, cache::Access access) {
  cache::Region* region = cache_.acquire(memory, access);
  return region ? Exposure{{memory.begin, region->registration.remote_key}, region} : Exposure{};
}

void VerbsLane::conceal(const Exposure& exposure) { cache_.release(*exposure.region); }

Lane::Read VerbsLane::read(Peer from, RemoteMemory source, const Exposure& target, size_t offset,
                           size_t size, uint64_t token) {
  const uintptr_t start = target.memory.address + offset;
  waiting_reads_.push_back({&connections_->to(from),
                            source + offset,
                            {start, start + size},
                            target.region->registration.local_key,
                            token});
  post_reads();
  return Read::kStarted;
}

void VerbsLane::post_reads() {
  while (!waiting_reads_.empty() && !free_reads_.empty()) {
    WaitingRead& read = waiting_reads_.front();
    if (!read.connection->can_post()) return;
    const auto size = std::min({read.target.size(), device_->max_message_size(), kGiB});
    ibv_send_wr request{};
    request.wr_id = free_reads_.back();
    request.opcode = IBV_WR_RDMA_READ;
    request.wr.rdma = {read.source.address, static_cast<uint32_t>(read.source.key)};
    free_reads_.pop_back();
    work_[request.wr_id] = {read.connection, read.token, size};
    post(*read.connection, request,
         {read.target.begin, static_cast<uint32_t>(size), read.local_key});
    read.source = read.source + size;
    read.target.begin += size;
    if (read.target.empty()) waiting_reads_.pop_front();
  }
}

void VerbsLane::return_credits() {
  std::erase_if(owed_credits_, [this](Connection* connection) {
    if (connection->credits_owed < kCreditsWorthSending) return true;
    if (!connection->can_post() || free_sends_.empty()) return false;
    post_packet(*connection, sizeof(Prefix));
    return true;
  });
}

bool VerbsLane::poll(Sink& sink) {
  std::array<ibv_wc, 16> batch;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  const int count = ibv_poll_cq(completions_.get(), batch.size(), batch.data());
  if (count < 0) fatal("verbs: rank %d cannot poll its completion queue", self_);
  for (int i = 0; i < count; ++i) on_completion(batch[i], sink);
  return_credits();
  post_reads();
  cache_.collect();
  return connections_->poll() || count > 0;
}

void VerbsLane::on_completion(const ibv_wc& completion, Sink& sink) {
  const size_t id = completion.wr_id;
  const Work work = work_[id];
  if (completion.status != IBV_WC_SUCCESS) {
    const char* cause = device_->library().status_text(completion.status);
    if (id < kFirstSend) fatal("verbs: a receive on rank %d failed: %s", self_, cause);
    fatal("verbs: rank %d lost its connection to rank %d: %s", self_, work.connection->peer, cause);
  }
  if (id < kFirstSend) return on_arrival(completion, sink);
  --work.connection->posted;
  (id < kFirstRead ? free_sends_ : free_reads_).push_back(id);
  if (id >= kFirstRead) sink.on_read(work.token, work.size);
}

void VerbsLane::on_arrival(const ibv_wc& completion, Sink& sink) {
  const std::byte* packet = slots_.at(completion.wr_id);
  const size_t size = completion.byte_len;
  Prefix prefix{};
  std::memcpy(&prefix, packet, sizeof prefix);
  Connection* connection = connections_->find(prefix.from);
  if (!connection || connection->qp->qp_num != completion.qp_num ||
      (size != sizeof prefix && size < kPayloadOffset)) {
    fatal("verbs: rank %d received a malformed packet", self_);
  }
  connection->established = true;  // The packet may have overtaken the handshake's last datagram.
  connection->credits += prefix.credits;
  if (size > sizeof prefix) {
    Header header{};
    std::memcpy(&header, packet + sizeof prefix, sizeof header);
    sink.on_packet(prefix.from, header, {packet + kPayloadOffset, size - kPayloadOffset});
    if (++connection->credits_owed == kCreditsWorthSending) owed_credits_.push_back(connection);
  }
  if (!post_receive(completion.wr_id)) fatal("verbs: rank %d cannot post a receive", self_);
}

}  // namespace pinion::transport::verbs
