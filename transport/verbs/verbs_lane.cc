#include "transport/verbs/verbs_lane.h"

#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "base/log.h"
#include "base/tools_present.h"

namespace pinion::transport::verbs {
namespace {

// The start of every packet. A packet that has only a Prefix just returns credits, and needs no
// credit itself.
struct Prefix {
  Peer from;
  uint32_t credits;
};

constexpr size_t kFragmentSize = 8 * kKiB;
// Above this, a read from a cached registration beats the two copies.
constexpr size_t kEagerLimit = 16 * kKiB;
constexpr size_t kPayloadOffset = sizeof(Prefix) + sizeof(Header);
constexpr size_t kSlotSize = round_up(kPayloadOffset + kFragmentSize, kCacheLine);

// The slots come to 2.5 MiB, which leaves most of the usual `ulimit -l` of 8 MiB to the cache.
constexpr size_t kReceiveSlots = 256;
constexpr size_t kSendSlots = 64;
constexpr int kMostCompletions = 2047;  // Adapters add one to this and round up to a power of two.

// So that checks on a peer which takes nothing do not fill the queues.
constexpr uint32_t kMostKeepalives = 4;

// Three pieces each way are pinned at once. A large one keeps the number of regions down.
size_t piece_size_for(const cache::Limits& limits) {
  return std::clamp(round_down(limits.bytes / 8, page_size()), 256 * kKiB, 16 * kMiB);
}

Lane::Traits traits_for(const Adapter& adapter, const cache::Limits& limits) {
  return {.reach = Lane::Reach::kNetwork,
          .fragment_size = std::min(kFragmentSize, adapter.max_message_size() - kPayloadOffset),
          .eager_limit = kEagerLimit,
          .bytes_sent = counters.bytes_sent_verbs,
          .piece_size = piece_size_for(limits)};
}

cache::Limits within(const ibv_device_attr& attributes, cache::Limits limits) {
  // Half of the adapter's registrations are left for the native MPI.
  limits.regions = std::min<size_t>(limits.regions, attributes.max_mr / 2);
  return limits;
}

}  // namespace

size_t VerbsLane::pinned_bytes() { return (kReceiveSlots + kSendSlots) * kSlotSize; }

VerbsLane::VerbsLane(const Settings& settings, std::unique_ptr<Adapter> adapter)
    : NetworkLane(traits_for(*adapter, settings.limits)),
      self_(settings.self),
      adapter_(std::move(adapter)),
      caches_(settings.memory.lend(*adapter_, within(adapter_->port().limits, settings.limits))) {}

Result<std::unique_ptr<VerbsLane>> VerbsLane::open(const Settings& settings) {
  auto adapter = Adapter::open(settings.options);
  if (!adapter) return adapter.failure();
  rlimit locked{};
  if (getrlimit(RLIMIT_MEMLOCK, &locked) == 0 && settings.peers > 0 &&
      locked.rlim_cur < pinned_bytes() + settings.peers * Connection::kPinnedBytes) {
    return Failure{"ulimit -l is too low for the lane's buffers and " +
                   std::to_string(settings.peers) + " connections"};
  }
  std::unique_ptr<VerbsLane> lane(new VerbsLane(settings, std::move(*adapter)));
  if (auto failure = lane->create_queues(settings)) return *failure;
  return lane;
}

std::optional<Failure> VerbsLane::create_queues(const Settings& settings) {
  const ibv_device_attr& limits = adapter_->port().limits;
  const int entries = std::min(kMostCompletions, limits.max_cqe);
  receive_slots_ = std::min<size_t>(kReceiveSlots, std::min(limits.max_srq_wr, entries / 2));
  auto slots = adapter_->create_slots(receive_slots_ + kSendSlots, kSlotSize);
  if (!slots) return slots.failure();
  slots_ = std::move(*slots);
  auto channel = CompletionChannel::open(*adapter_);
  if (!channel) return channel.failure();
  channel_ = std::move(*channel);
  completions_ = adapter_->create_cq(entries, channel_->get());
  if (!completions_) return Failure::from_errno("cannot make a completion queue");
  receives_ = adapter_->create_srq(receive_slots_);
  bool good = receives_ != nullptr;
  for (size_t slot = 0; good && slot < receive_slots_; ++slot) good = post_receives({&slot, 1});
  if (!good) return Failure::from_errno("cannot make a shared receive queue");
  auto datagrams = Datagrams::open(*adapter_, channel_->get(), self_, settings.secret);
  if (!datagrams) return datagrams.failure();
  datagrams_ = std::move(*datagrams);
  channel_->serve(*completions_, datagrams_->completions());
  connections_.emplace(
      Connections::Parts{*adapter_, *datagrams_, *completions_, *receives_, cache_},
      std::chrono::seconds(settings.options.connect_timeout_seconds));
  sends_.emplace(slots_, receive_slots_, kSendSlots, entries - receive_slots_);
  return std::nullopt;
}

bool VerbsLane::post_receives(std::span<const size_t> slots) {
  std::array<ibv_sge, kCompletionsAtOnce> elements;
  std::array<ibv_recv_wr, kCompletionsAtOnce> requests;
  for (size_t i = 0; i < slots.size(); ++i) {
    elements[i] = slots_.element(slots[i], kSlotSize);
    requests[i] = {slots[i], i + 1 < slots.size() ? &requests[i + 1] : nullptr, &elements[i], 1};
  }
  ibv_recv_wr* rejected = nullptr;
  return slots.empty() || ibv_post_srq_recv(receives_.get(), requests.data(), &rejected) == 0;
}

void VerbsLane::write_prefix(Connection& connection, std::byte* packet) const {
  const Prefix prefix{self_, connection.credits.hand_back(fair_window())};
  std::memcpy(packet, &prefix, sizeof prefix);
}

bool VerbsLane::send(Peer to, const Header& header, const Buffer& payload, size_t position,
                     size_t size) {
  Connection& connection = connections_->to(to);
  if (!connection.credits.available()) return false;
  std::byte* packet = sends_->reserve(connection, kPayloadOffset + size);
  if (packet == nullptr) return false;
  write_prefix(connection, packet);
  std::memcpy(packet + sizeof(Prefix), &header, sizeof header);
  payload.pack(position, size, packet + kPayloadOffset);
  connection.credits.spend();
  connection.sent_to = true;
  const bool needs_peer = header.urgency != Urgency::kNone || !connection.credits.available();
  sends_->commit(connection, kPayloadOffset + size, {.solicited = needs_peer});
  return true;
}

bool VerbsLane::send_credits(Connection& connection, bool watched) {
  std::byte* packet = sends_->reserve(connection, sizeof(Prefix));
  if (packet == nullptr) return false;
  write_prefix(connection, packet);
  sends_->commit(connection, sizeof(Prefix), {.watched = watched});
  return true;
}

// Sends a keep-alive packet. The peer's adapter acknowledges it for as long as the peer's process
// has its queue pair, even if that process is stopped in a debugger. The packet also restarts the
// send queue: Soft-RoCE can miss the end of a long read, and leave the request behind it unsent
// until the next post.
void VerbsLane::check(Peer peer) {
  const auto send_keepalive = [this](Connection& connection) {
    const bool silent = !std::exchange(connection.heard, false);
    if ((silent || connection.outstanding() > 0) && connection.keepalives < kMostKeepalives &&
        send_credits(connection, true)) {
      ++connection.keepalives;
    }
  };
  peer == kAnyPeer ? connections_->for_each(send_keepalive)
                   : send_keepalive(connections_->to(peer));
}

void VerbsLane::note_backlog(Peer, bool waiting) {
  waiting ? ++backlogs_ : --backlogs_;
  if (waiting) channel_->note_backlog();
}

bool VerbsLane::listen() {
  using Arming = CompletionChannel::Arming;
  const bool has_own_work =
      backlogs_ > 0 || sends_->has_reads() || !waiting_reads_.empty() || !owed_credits_.empty();
  channel_->arm(has_own_work ? Arming::kAny : Arming::kSolicited);
  return connections_->any_connecting();
}

// Under Valgrind no receive buffer is exposed: Valgrind does not see what the adapter writes, and
// would report those bytes as undefined.
Exposure VerbsLane::expose(Range memory, cache::Access access) {
  if ((access & cache::kLocalWrite) != 0 && under_valgrind()) return {};
  cache::Region* region = cache_.acquire(memory, access);
  return region ? Exposure{{memory.begin, region->registration.remote_key}, region} : Exposure{};
}

void VerbsLane::unexpose(const Exposure& exposure) { cache_.release(*exposure.region); }

Lane::Read VerbsLane::read(Peer from, RemoteMemory source, const Exposure& target, size_t offset,
                           size_t size, uint64_t token) {
  const uintptr_t start = target.memory.address + offset;
  waiting_reads_.push_back({&connections_->to(from),
                            source + offset,
                            {start, start + size},
                            target.region->registration.local_key,
                            token});
  channel_->widen();
  post_reads();
  return Read::kStarted;
}

void VerbsLane::post_reads() {
  sends_->begin_batch();
  std::erase_if(waiting_reads_, [this](WaitingRead& read) {
    const size_t most = std::min(adapter_->max_message_size(), kGiB);
    while (!read.target.empty()) {
      const auto size = static_cast<uint32_t>(std::min(read.target.size(), most));
      const ibv_sge target{read.target.begin, size, read.local_key};
      if (!sends_->read(*read.connection, read.source, target, read.token)) return false;
      read.source = read.source + size;
      read.target.begin += size;
    }
    return true;
  });
  sends_->end_batch();
}

bool VerbsLane::poll(Sink& sink) {
  std::array<ibv_wc, kCompletionsAtOnce> batch;
  std::array<size_t, kCompletionsAtOnce> emptied;
  size_t arrivals = 0;
  const int count = ibv_poll_cq(completions_.get(), batch.size(), batch.data());
  for (int i = 0; i < count; ++i) {
    on_completion(batch[i], sink);
    if (!SendQueues::is_own(batch[i])) emptied[arrivals++] = batch[i].wr_id;
  }
  if (count < 0 || !post_receives({emptied.data(), arrivals})) [[unlikely]] {
    connections_->for_each(
        [](Connection& each) { each.fail({"the adapter's queues have failed"}); });
  }
  std::erase_if(owed_credits_, [this](Connection* connection) {
    connection->owed = !connection->failure && connection->credits.worth_returning(fair_window()) &&
                       !send_credits(*connection, false);
    return !connection->owed;
  });
  if (!waiting_reads_.empty()) post_reads();
  cache_.collect();
  bool happened = connections_->poll() || count > 0;
  for (; Connection* broken = connections_->take_broken(); happened = true)
    close_failed(*broken, sink);
  return happened;
}

void VerbsLane::poll_control() {
  cache_.collect();
  connections_->poll();
}

// In the error state a queue pair writes to none of the program's buffers. It is not destroyed,
// since ibv_destroy_qp would drop its completions, and their receive slots would be lost.
void VerbsLane::close_failed(Connection& connection, Sink& sink) {
  if (connection.qp && !adapter_->move_to(IBV_QPS_ERR, *connection.qp, {}, 0))
    connection.qp.reset();
  sends_->drop(connection);
  std::erase_if(waiting_reads_,
                [&](const WaitingRead& read) { return read.connection == &connection; });
  sink.on_lost(connection.peer, *connection.failure, connection.sent_to);
}

void VerbsLane::on_completion(const ibv_wc& completion, Sink& sink) {
  const bool own = SendQueues::is_own(completion);
  if (!own && completion.status == IBV_WC_SUCCESS) return on_arrival(completion, sink);
  Connection* connection = own ? connections_->find(SendQueues::peer_of(completion))
                               : connections_->with_queue_pair(completion.qp_num);
  if (connection == nullptr || connection->failure) return;
  if (completion.status == IBV_WC_SUCCESS)
    return sends_->on_completion(*connection, completion, sink);
  const char* hint = !adapter_->is_active() ? "; this rank's link is down"
                     : completion.status == IBV_WC_RETRY_EXC_ERR
                         ? "; it has ended, or a link is down"
                         : "";
  connection->fail({adapter_->port().describe() + " reports " +
                    adapter_->library().status_text(completion.status) + hint});
}

void VerbsLane::on_arrival(const ibv_wc& completion, Sink& sink) {
  const std::byte* packet = slots_.at(completion.wr_id);
  const size_t size = completion.byte_len;
  Prefix prefix{};
  std::memcpy(&prefix, packet, sizeof prefix);
  Connection* connection = connections_->find(prefix.from);
  if (connection && connection->failure) return;
  if (!connection || !connection->qp || connection->qp->qp_num != completion.qp_num ||
      (size != sizeof prefix && size < kPayloadOffset) ||
      !connection->credits.receive(prefix.credits)) {
    fatal("verbs: rank %d received a malformed packet", self_);
  }
  connection->established = true;  // The packet may have overtaken the handshake's last datagram.
  connection->heard = true;
  if (size == sizeof prefix) return;
  connection->credits.on_packet();
  if (connection->credits.worth_returning(fair_window()) &&
      !std::exchange(connection->owed, true)) {
    owed_credits_.push_back(connection);
  }
  Header header{};
  std::memcpy(&header, packet + sizeof prefix, sizeof header);
  sink.on_packet(prefix.from, header, {packet + kPayloadOffset, size - kPayloadOffset});
}

}  // namespace pinion::transport::verbs
