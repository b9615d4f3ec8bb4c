#include "transport/verbs/verbs_lane.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "base/log.h"
#include "base/tools_present.h"

namespace pinion::transport::verbs {
namespace {

// So that checks on a peer which takes nothing do not fill the queues.
constexpr uint32_t kMostKeepalives = 4;

// Three pieces each way are pinned at once. A large one keeps the number of regions down.
size_t piece_size_for(const cache::Limits& limits) {
  return std::clamp(round_down(limits.bytes / 8, page_size()), 256 * kKiB, 16 * kMiB);
}

Lane::Traits traits_for(const Adapter& adapter, const cache::Limits& limits) {
  return {.reach = Lane::Reach::kNetwork,
          .fragment_size = std::min(kFragmentSize, adapter.max_message_size() - sizeof(Record)),
          .eager_limit = kEagerLimit,
          .bytes_sent = counters.bytes_sent_verbs,
          .piece_size = piece_size_for(limits)};
}

void write_record(std::byte* place, const Record& record, const Buffer& payload, size_t position) {
  std::memcpy(place, &record, sizeof record);
  payload.pack(position, record.payload_size, place + sizeof record);
}

}  // namespace

VerbsLane::VerbsLane(const Settings& settings, std::shared_ptr<Adapter> first,
                     std::shared_ptr<Adapter> second)
    : NetworkLane(traits_for(*first, settings.limits)),
      self_(settings.self),
      first_adapter_(std::move(first)),
      second_adapter_(std::move(second)),
      caches_(settings.memory.lend(registrar_, settings.limits)) {}

// A second rail that cannot start is done without.
Result<std::unique_ptr<VerbsLane>> VerbsLane::open(const Settings& settings, const Port& first,
                                                   const Port* second) {
  auto opened = Adapter::open(settings.options, first);
  if (!opened) return opened.failure();
  const std::shared_ptr<Adapter> adapter = std::move(*opened);
  std::shared_ptr<Adapter> other;
  if (second == &first) {
    other = adapter;
  } else if (second) {
    if (auto also = Adapter::open(settings.options, *second)) other = std::move(*also);
  }
  std::unique_ptr<VerbsLane> lane(new VerbsLane(settings, adapter, other));

  auto channels = CompletionChannels::open(adapter->library());
  if (!channels) return channels.failure();
  lane->channels_ = std::move(*channels);
  const auto open_rail = [&](const Adapter& on, size_t index) {
    return Rail::open(on, *lane->channels_, lane->cache_,
                      {index, settings.self, settings.peers, settings.secret, settings.sizes,
                       std::chrono::seconds(settings.options.connect_timeout_seconds)});
  };
  auto rail = open_rail(*adapter, 0);
  if (!rail) return rail.failure();
  lane->first_ = std::move(*rail);
  if (other) {
    if (auto second_rail = open_rail(*other, 1)) lane->second_ = std::move(*second_rail);
  }
  return lane;
}

bool VerbsLane::send(Peer to, const Header& header, const Buffer& payload, size_t position,
                     size_t size) {
  Connection& connection = first_->connections().to(to);
  Record record = Record::of(header, size);
  if (connection.stream) [[unlikely]]
    return send_by_stream(connection, record, payload, position);

  SendQueues& sends = first_->sends();
  const size_t footprint = Record::footprint(size);
  const bool is_urgent = header.urgency != Urgency::kNone;
  const size_t most = sizeof record + traits.fragment_size;
  if (std::byte* place = sends.extend(connection, footprint, most, is_urgent)) {
    write_record(place, record, payload, position);
    return true;
  }
  if (!connection.credits.available()) return false;
  std::byte* place = sends.reserve(connection, footprint);
  // A program that sends many messages in a row does not poll between them.
  if (place == nullptr && first_->reap()) place = sends.reserve(connection, footprint);
  if (place == nullptr) return false;

  connection.credits.spend();
  connection.sent_to = true;
  const bool is_starved = !connection.credits.available();
  if (is_starved) record.flags |= Record::kStarved;
  record.credits = first_->receives().hand_back(connection.window);
  write_record(place, record, payload, position);
  sends.commit(connection, footprint, {.solicited = is_urgent || is_starved});
  return true;
}

[[gnu::noinline]] bool VerbsLane::send_by_stream(Connection& connection, const Record& record,
                                                 const Buffer& payload, size_t position) {
  if (connection.failure || !connection.stream->has_room()) return false;
  std::vector<std::byte> packet(Record::footprint(record.payload_size));
  write_record(packet.data(), record, payload, position);
  connection.sent_to = true;
  first_->connections().send_by_stream(connection, packet);
  channels_->note_backlog();
  return true;
}

bool VerbsLane::send_flow_control(Connection& connection, bool watched) {
  std::byte* place = first_->sends().reserve(connection, sizeof(Record));
  if (place == nullptr) return false;
  Record record;
  record.flags = std::exchange(connection.owed_flags, 0);
  if ((record.flags & Record::kSurrender) != 0) record.size = connection.credits.surrender();
  record.credits = first_->receives().hand_back(connection.window);
  std::memcpy(place, &record, sizeof record);
  first_->sends().commit(connection, sizeof record, {.watched = watched, .alone = true});
  return true;
}

void VerbsLane::owe(Connection& connection, uint8_t flags) {
  connection.owed_flags |= flags;
  if (!std::exchange(connection.owed, true)) owed_.push_back(&connection);
}

void VerbsLane::settle_flow_control() {
  Windows& windows = first_->receives().windows;
  if (windows.is_period_over()) {
    first_->connections().for_each([&](Connection& connection) {
      if (windows.end_period_of(connection.window)) owe(connection, Record::kRecall);
    });
    windows.begin_period();
  }
  std::erase_if(owed_, [&](Connection* connection) {
    const bool is_due =
        connection->owed_flags != 0 || windows.is_worth_a_packet(connection->window);
    connection->owed =
        is_due && connection->qp && !connection->failure && !send_flow_control(*connection, false);
    return !connection->owed;
  });
}

// Sends a keep-alive packet. The peer's adapter acknowledges it for as long as the peer's process
// has its queue pair, even if that process is stopped in a debugger. The packet also restarts the
// send queue: Soft-RoCE can miss the end of a long read, and leave the request behind it unsent
// until the next post. A connection by datagrams is not checked: a peer that computes might not
// answer.
void VerbsLane::check(Peer peer) {
  const auto send_keepalive = [this](Connection& connection) {
    const bool silent = !std::exchange(connection.heard, false);
    if ((silent || connection.outstanding() > 0) && connection.keepalives < kMostKeepalives &&
        send_flow_control(connection, true)) {
      ++connection.keepalives;
    }
    Connection* other = second_ ? second_->connections().find(connection.peer) : nullptr;
    if (other && other->established) second_->sends().repeat_last_byte(*other);
  };
  first_->look_for_faults();
  if (second_) second_->look_for_faults();
  peer == kAnyPeer ? first_->connections().for_each(send_keepalive)
                   : send_keepalive(first_->connections().to(peer));
}

void VerbsLane::note_backlog(Peer, bool waiting) {
  waiting ? ++backlogs_ : --backlogs_;
  if (waiting) channels_->note_backlog();
}

bool VerbsLane::listen() {
  using Arming = CompletionChannels::Arming;
  const bool has_own_work =
      backlogs_ > 0 || !owed_.empty() || first_->has_reads() || (second_ && second_->has_reads());
  channels_->arm(has_own_work ? Arming::kAny : Arming::kSolicited);
  return first_->connections().has_timeouts() || (second_ && second_->connections().has_timeouts());
}

// Under Valgrind no receive buffer is exposed: Valgrind does not see what the adapter writes, and
// would report those bytes as undefined. The key holds that of each rail.
Exposure VerbsLane::expose(Range memory, cache::Access access) {
  if ((access & cache::kLocalWrite) != 0 && under_valgrind()) return {};
  cache::Region* region = cache_.acquire_if_it_pays(memory, access);
  if (region == nullptr) return {};
  const cache::Registration& keys = region->registration;
  const uint64_t second_key = second_ ? keys.second.remote_key : 0;
  return {{memory.begin, second_key << 32 | keys.remote_key}, region};
}

void VerbsLane::unexpose(const Exposure& exposure) { cache_.release(*exposure.region); }

bool VerbsLane::can_read(Peer from) const {
  const Connection* connection = first_->connections().find(from);
  return connection && !connection->stream;
}

Lane::Read VerbsLane::read(Peer from, RemoteMemory source, const Exposure& target, size_t offset,
                           size_t size, uint64_t token) {
  if (!can_read(from)) return Lane::Read::kRefused;
  const uintptr_t start = target.memory.address + offset;
  const cache::Registration& keys = target.region->registration;
  verbs::Read whole{from,
                    source.address + offset,
                    {start, start + size},
                    {static_cast<uint32_t>(source.key), static_cast<uint32_t>(source.key >> 32)},
                    {keys.local_key, keys.second.local_key},
                    token};
  if (second_ && size >= kLeastStriped && whole.remote_keys[1] != 0 && keys.second.handle) {
    second_->queue_read(whole.take(round_up(start + size / 2, page_size()) - start));
    second_->post_reads();
  }
  first_->queue_read(whole);
  channels_->widen();
  first_->post_reads();
  return Lane::Read::kStarted;
}

bool VerbsLane::poll(Sink& sink) {
  sink_ = &sink;
  bool happened = first_->reap();
  happened |= take_arrivals();
  if (!owed_.empty()) settle_flow_control();
  if (second_) happened |= poll_second_rail();
  happened |= advance_reads(*first_);
  cache_.collect();
  happened |= first_->connections().poll(this);
  for (; Connection* broken = first_->connections().take_broken(); happened = true) {
    close_failed(*broken);
  }
  return happened;
}

// The sink may send, and so add to the list.
bool VerbsLane::take_arrivals() {
  std::vector<ibv_wc>& arrivals = first_->arrivals;
  if (arrivals.empty()) return false;
  std::array<size_t, ReceiveQueue::kMostAtOnce> emptied;
  for (size_t next = 0; next < arrivals.size();) {
    size_t count = 0;
    for (; count < emptied.size() && next < arrivals.size(); ++count, ++next) {
      const ibv_wc completion = arrivals[next];
      if (completion.status == IBV_WC_SUCCESS) on_arrival(completion);
      emptied[count] = completion.wr_id;
    }
    if (!first_->receives().post({emptied.data(), count})) [[unlikely]]
      first_->fail_all({"the adapter's queues have failed"});
  }
  arrivals.clear();
  return true;
}

bool VerbsLane::advance_reads(Rail& rail) {
  const bool any = !rail.finished_reads.empty();
  while (!rail.finished_reads.empty()) {
    const verbs::Read read = rail.finished_reads.back();
    rail.finished_reads.pop_back();
    if (&rail == second_.get()) counters.bytes_second_rail.add(read.target.size());
    sink_->on_read(read.token, read.target.size());
  }
  if (rail.has_waiting_reads()) rail.post_reads();
  return any;
}

// The first rail takes over the reads that the second cannot do, or not soon: its handshake needs
// an answer from the peer, and a read does not.
bool VerbsLane::poll_second_rail() {
  constexpr auto kPatience = std::chrono::milliseconds(100);
  Rail& rail = *second_;
  bool happened = rail.connections().poll(nullptr);
  if (rail.has_reads()) happened |= rail.reap();
  happened |= advance_reads(rail);
  const auto hand_over = [this](const std::vector<verbs::Read>& reads) {
    for (const verbs::Read& read : reads) first_->queue_read(read);
  };
  for (; Connection* broken = rail.connections().take_broken(); happened = true) {
    log(LogLevel::kDebug, "one rail to rank %d: %s", broken->peer, broken->failure->reason.c_str());
    hand_over(rail.close(*broken));
  }
  if (!rail.has_waiting_reads()) return happened;
  hand_over(rail.take_waiting_reads([&](const Connection& connection) {
    return connection.failure || connection.stream ||
           (!connection.established && connection.handshake.waited() > kPatience);
  }));
  return happened;
}

void VerbsLane::poll_control() {
  cache_.collect();
  first_->connections().poll(nullptr);
  if (second_) second_->connections().poll(nullptr);
}

void VerbsLane::close_failed(Connection& connection) {
  const auto is_its = [&](const verbs::Read& read) { return read.from == connection.peer; };
  first_->close(connection);
  std::erase_if(first_->finished_reads, is_its);
  if (Connection* other = second_ ? second_->connections().find(connection.peer) : nullptr) {
    other->fail(*connection.failure);
    second_->close(*other);
    std::erase_if(second_->finished_reads, is_its);
  }
  sink_->on_lost(connection.peer, *connection.failure, connection.sent_to);
}

// Splits the first record off `packet`.
Record VerbsLane::take_record(Bytes& packet, Bytes& payload) const {
  Record record;
  if (packet.size() >= sizeof record) std::memcpy(&record, packet.data(), sizeof record);
  const size_t footprint = Record::footprint(record.payload_size);
  if (packet.size() < footprint) fatal("verbs: rank %d received a malformed packet", self_);
  payload = packet.subspan(sizeof record, record.payload_size);
  packet = packet.subspan(footprint);
  return record;
}

void VerbsLane::on_streamed(Connection& connection, Bytes packet) {
  Bytes payload;
  const Record record = take_record(packet, payload);
  connection.heard = true;
  sink_->on_packet(connection.peer, record.header(), payload);
}

void VerbsLane::on_arrival(const ibv_wc& completion) {
  Connection* connection = first_->connections().with_queue_pair(completion.qp_num);
  if (connection && connection->failure) return;
  Bytes packet{first_->receives().at(completion.wr_id), completion.byte_len};
  Bytes payload;
  Record record = take_record(packet, payload);
  Windows& windows = first_->receives().windows;
  const bool has_packet = record.kind != Record::kNoPacket;
  if (!connection || !connection->credits.receive(record.credits) ||
      (has_packet && connection->window.held() == 0) ||
      ((record.flags & Record::kSurrender) != 0 &&
       !windows.on_surrender(connection->window, record.size))) {
    fatal("verbs: rank %d received a malformed packet", self_);
  }
  connection->established = true;  // The packet may have overtaken the handshake's last datagram.
  connection->heard = true;
  if ((record.flags & Record::kRecall) != 0) owe(*connection, Record::kSurrender);
  if (has_packet) windows.on_packet(connection->window, (record.flags & Record::kStarved) != 0);
  if (windows.is_period_over() || windows.is_worth_a_packet(connection->window)) owe(*connection);
  if (!has_packet) return;
  for (;; record = take_record(packet, payload)) {
    sink_->on_packet(connection->peer, record.header(), payload);
    if (packet.empty()) return;
  }
}

}  // namespace pinion::transport::verbs
