#include "transport/engine/engine.h"

#include <algorithm>

namespace pinion::transport {

Engine::Engine(Routes routes, DeviceAccess& devices, Presence& presence, NativeBuffering buffering,
               PeerMonitor::Membership membership)
    : routes_(std::move(routes)),
      devices_(devices),
      presence_(presence),
      buffering_(buffering),
      peer_monitor_(std::move(membership)) {
  for (Lane* lane : routes_) {
    if (lane && std::find(lanes_.begin(), lanes_.end(), lane) == lanes_.end()) {
      lanes_.push_back(lane);
    }
  }
}

void Engine::send(Transfer& send, bool synchronous) {
  const Urgency urgency = send.urgency(Urgency::kIfReceiving);
  if (!synchronous && !send.memory.device &&
      try_send(send.peer, send.envelope, send.buffer, urgency))
    return send.finish();
  start_send(send, synchronous);
}

void Engine::send_shared(Transfer& send) { start_send(send, false); }

void Engine::start_send(Transfer& send, bool synchronous) {
  const Failure* fault = has_faults_ ? fault_of(send.peer, send.envelope.context) : nullptr;
  if (fault) return send.fail(*fault);
  send.finished.store(false, std::memory_order_relaxed);
  const Lane::Traits& lane = routes_[send.peer]->traits;
  lane.bytes_sent.add(send.buffer.size);
  const bool needs_match = synchronous || send.memory.device;
  if (send.memory.device && !synchronous && send.buffer.size <= LateSends::kLargest &&
      throttle_.allows_eager(send.peer, send.buffer.size) && late_sends_.try_start(send)) {
    counters.messages_eager.add();
  } else if (needs_match && !send.memory.device &&
             send.buffer.size + sizeof send.id <=
                 std::min(kMostSynchronousBytes, lane.fragment_size)) {
    counters.messages_rendezvous.add();
    send_synchronous(send);
  } else if (needs_match || send.buffer.size > lane.eager_limit ||
             !throttle_.allows_eager(send.peer, send.buffer.size)) {
    counters.messages_rendezvous.add();
    pipeline_.is_for(send)
        ? pipeline_.announce(send)
        : rendezvous_.announce(send, announcement_header(kRts, send.envelope, send.spooling()),
                               rendezvous_.share_source(send, false, matcher_.has_receives()));
  } else if (const RemoteMemory shared = share_unless_buffered(send); shared.key != 0) {
    counters.messages_rendezvous.add();
    rendezvous_.announce(send, announcement_header(kRts, send.envelope, send.spooling()), shared);
  } else {
    counters.messages_eager.add();
    outbox_.send_message(send, envelope_header(kEager, send.envelope, send.buffer.size,
                                               send.urgency(Urgency::kIfReceiving)));
  }
  show_work();
}

// For a message that could go eagerly. One copy needs its receiver to answer, so it is not for a
// message that the native MPI would buffer, nor for ranks that take turns on a core.
RemoteMemory Engine::share_unless_buffered(const Transfer& send) {
  const size_t size = send.buffer.size;
  if (size < MappedMemory::kLeastSize || size <= buffering_.within_node) return {};
  const NodeLane* node = routes_[send.peer]->node;
  return node && !node->is_crowded ? rendezvous_.share_source(send, true, matcher_.has_receives())
                                   : RemoteMemory{};
}

void Engine::send_synchronous(Transfer& send) {
  const size_t size = send.buffer.size;
  open_transfers_.open(send, size);
  std::array<std::byte, kMostSynchronousBytes> packet;
  std::memcpy(packet.data(), &send.id, sizeof send.id);
  send.buffer.pack(0, size, packet.data() + sizeof send.id);
  outbox_.send(send.peer, announcement_header(kSynchronous, send.envelope, Spooling::kForbidden),
               {packet.data(), sizeof send.id + size});
}

// True if it has finished a receive.
bool Engine::on_synchronous(Peer from, const Envelope& envelope, Bytes payload) {
  require_well_formed(payload.size() >= sizeof(uint64_t), from);
  const auto send_id = decode<uint64_t>(from, payload.first(sizeof(uint64_t)));
  const Bytes bytes = payload.subspan(sizeof send_id);
  if (Transfer* receive = matcher_.take_receive(envelope)) {
    outbox_.send(from, {send_id, bytes.size(), 0, kFin});
    receive->match(envelope, from, bytes.size());
    eager_.complete(*receive, bytes);
    return true;
  }
  UnexpectedMessage::Owner message = matcher_.make(envelope, from, bytes.size(), bytes.size());
  message->synchronous_id = send_id;
  std::ranges::copy(bytes, message->payload());
  hold_announced(std::move(message));
  return false;
}

void Engine::receive_slowly(Transfer& receive) {
  if (UnexpectedMessage* message = probe(receive.envelope))
    return this->receive(receive, take(*message));
  const Failure* fault = has_faults_ ? fault_of(receive.peer, receive.envelope.context) : nullptr;
  fault ? receive.fail(*fault) : post(receive);
}

void Engine::receive(Transfer& receive, UnexpectedMessage::Owner message) {
  receive.finished.store(false, std::memory_order_relaxed);
  if (receive.memory.device) [[unlikely]]
    devices_.follow_program(receive);
  deliver(receive, std::move(message));
}

void Engine::deliver(Transfer& receive, UnexpectedMessage::Owner message) {
  receive.match(message->envelope, message->peer, message->size);
  if (message->synchronous_id != 0) {
    outbox_.send(message->peer, {message->synchronous_id, message->size, 0, kFin});
    show_work();
  }
  if (!message->rendezvous && eager_.deliver(*message, receive)) return;
  if (message->spool) {
    spooler_.attach(*message->spool, receive);
  } else if (message->rendezvous) {
    accept(receive, *message);
  } else if (const Failure* loss = peer_monitor_.loss_of(message->peer, 0)) {
    eager_.abandon(message->peer, *loss);
  }
  show_work();
}

void Engine::accept(Transfer& receive, UnexpectedMessage& message) {
  if (const Failure* loss = peer_monitor_.loss_of(message.peer, 0)) return receive.fail(*loss);
  const auto* sender = reinterpret_cast<const SenderMemory*>(message.payload());
  accept(receive, *message.rendezvous, message.pipelined ? sender : nullptr);
}

UnexpectedMessage::Owner Engine::take(UnexpectedMessage& message) {
  UnexpectedMessage::Owner taken = matcher_.take(message);
  if (message.rendezvous) spooler_.remove(message);
  ++messages_taken_;
  flood_bound_ = kFloodBound;
  throttle_.on_match(held_bytes());
  if (shown_ > Presence::kTransfers || !outbox_.empty()) show_work();
  return taken;
}

void Engine::cancel(Transfer& receive) {
  if (!receive.posted) return;
  matcher_.withdraw(receive);
  receive.cancelled = true;
  receive.finish();
  show_work();
}

std::vector<Transfer*> Engine::settle_contests() {
  std::vector<Transfer*> shared;
  const auto& contested = matcher_.contested();
  for (auto contest = contested.begin(); contest != contested.end();) {
    const uint64_t context = contest->first;
    UnexpectedMessage& message = *contest->second.front();
    Transfer* receive = matcher_.earliest_receive_for(message.envelope);
    if (receive && receive->shared_by) {
      shared.push_back(receive);
      ++contest;
      continue;
    }
    matcher_.admit(context);
    contests_.note_change();
    if (receive) {
      matcher_.withdraw(*receive);
      deliver(*receive, take(message));
    } else if (has_faults_ && revoked_.contains(context)) {
      refuse_messages(context);
    }
    contest = contested.lower_bound(context);
  }
  show_work();
  return shared;
}

[[gnu::noinline]] void Engine::keep_devices_watched() {
  constexpr int kLooks = 100;
  if (device_looks_left_.exchange(kLooks) == 0) presence_.thread_bell.ring();
}

inline void Engine::show_work() {
  if (has_device_work()) [[unlikely]]
    keep_devices_watched();
  changes_.store(changes_.load(std::memory_order_relaxed) + 1, std::memory_order_release);
  show((matcher_.has_receives() ? Presence::kReceives : 0) |
       (has_transfers() ? Presence::kTransfers : 0) |
       (spooler_.has_promised() ? Presence::kUnmatchedRts : 0) |
       (is_flooded() ? Presence::kFlooded : 0));
}

bool Engine::has_arrivals() const {
  std::set<Peer> senders;
  eager_.list_awaited(senders);
  bool any = !senders.empty() || !deliveries_.empty();
  open_transfers_.for_each([&](const Transfer* transfer) { any |= transfer->message_size != 0; });
  return any;
}

// A flood does not stop the lane to the rank itself, since leaving packets there saves no memory.
inline bool Engine::poll_lanes(Waiting waiting) {
  const bool wanted = waiting == Waiting::kYes || !is_flooded();
  bool happened = false;
  for (Lane* lane : lanes_) {
    if (wanted || lane->traits.reach == Lane::Reach::kSelf) [[likely]] {
      happened |= lane->poll(*this);
    } else if (lane->network) {
      lane->network->poll_control();
    }
  }
  return happened;
}

// Resuming one may wake others.
[[gnu::noinline]] void Engine::resume_activities() {
  // NOLINTNEXTLINE(modernize-loop-convert)
  for (size_t i = 0; i < ready_activities_.size(); ++i) ready_activities_[i]->resume();
  ready_activities_.clear();
}

// The copies that this round has queued share one event.
[[gnu::noinline]] bool Engine::advance_devices() {
  bool happened = late_sends_.progress();
  happened |= deliveries_.progress();
  return devices_.advance() || happened;
}

bool Engine::progress(Waiting waiting) {
  polls_.add();
  completed_in_poll_ = false;
  bool happened = poll_lanes(waiting);
  if (!pipeline_.empty()) happened |= pipeline_.progress();
  if (has_device_work()) [[unlikely]]
    happened |= advance_devices();
  if (!outbox_.empty()) happened |= outbox_.flush();
  if (spooler_.has_receives()) happened |= spooler_.progress();
  if (!ready_activities_.empty()) [[unlikely]] {
    resume_activities();
    happened = true;
  }
  devices_.tidy();
  if (!happened) return false;
  if (!matcher_.contested().empty()) [[unlikely]]
    contests_.note_change();
  show_work();
  return true;
}

std::optional<Clock::duration> Engine::time_until_spooling() const {
  constexpr auto kNever = Clock::duration::max();
  const Clock::duration time =
      std::min(spooler_.time_until_due().value_or(kNever), contests_.patience().value_or(kNever));
  return time == kNever ? std::nullopt : std::optional(time);
}

bool Engine::on_idle(Clock::time_point now, Waiting waiting) {
  // A peer is checked when a transfer or a probe has waited for it through one whole period. The
  // period is a little below the progress thread's longest sleep, so that each of its visits
  // counts.
  constexpr auto kCheckPeriod = std::chrono::milliseconds(990);
  for (Lane* lane : lanes_) {
    if (lane->node) lane->node->wake_peers(now);
  }
  const bool checks = now - last_check_ >= kCheckPeriod;
  if (checks) {
    last_check_ = now;
    check_peers();
  }
  if (waiting == Waiting::kYes) contests_.release_senders(now);
  UnexpectedMessage* message = spooler_.take_due(now, waiting == Waiting::kYes);
  if (message == nullptr) return checks || (contests_.any() && outbox_.flush());
  Transfer& spool = message->spool->transfer;
  spool.match(message->envelope, message->peer, message->size);
  accept(spool, *message);
  show_work();
  return true;
}

bool Engine::listen() {
  bool needs_timer = false;
  for (Lane* lane : lanes_) needs_timer |= lane->network && lane->network->listen();
  return needs_timer;
}

void Engine::check_peers() {
  if (quiescing_) return;
  peer_monitor_.end_job_on_untold_loss();
  std::set<Peer> awaited(outbox_.waiting().begin(), outbox_.waiting().end());
  eager_.list_awaited(awaited);
  for (const Peer peer : peer_monitor_.overdue(matcher_, open_transfers_, std::move(awaited))) {
    for (Lane* lane : lanes_) {
      if (peer == kAnyPeer || lane == routes_[peer]) lane->check(peer);
    }
  }
}

// A wildcard receive on a communicator with the peer fails too: its message may have been this
// peer's to send.
void Engine::on_lost(Peer peer, const Failure& cause, bool was_sent_to) {
  std::set<Peer> in_transfer;
  eager_.list_awaited(in_transfer);
  open_transfers_.for_each([&](const Transfer* transfer) { in_transfer.insert(transfer->peer); });
  was_sent_to |= std::ranges::count(outbox_.waiting(), peer) != 0;
  const Failure& loss =
      peer_monitor_.note_loss(peer, cause, was_sent_to && !in_transfer.contains(peer));
  has_faults_ = true;
  outbox_.drop(peer);
  pipeline_.abandon(peer, loss);
  late_sends_.abandon(peer, loss);
  open_transfers_.fail_all_with(peer, loss);
  eager_.abandon(peer, loss);
  fail_receives(
      [&](const Transfer& each) { return peer_monitor_.loss_of(each.peer, each.envelope.context); },
      loss);
  show_work();
}

template <class Predicate>
void Engine::fail_receives(Predicate doomed, const Failure& cause) {
  std::vector<Transfer*> receives;
  matcher_.for_each_receive([&](Transfer& receive) {
    if (doomed(receive)) receives.push_back(&receive);
  });
  for (Transfer* receive : receives) {
    matcher_.withdraw(*receive);
    receive->fail(cause);
  }
}

const Failure* Engine::fault_of(Peer peer, uint64_t context) {
  return revoked_.contains(context) ? &revocation_ : peer_monitor_.loss_of(peer, context);
}

// An open transfer cannot simply end, since its peer may be reading or writing the buffer. So it
// runs to its end and then fails. kRevoked asks the peer to end the sends for which it has no
// receive.
void Engine::revoke(uint64_t context) {
  if (!revoked_.insert(context).second) return;
  has_faults_ = true;
  fail_receives([&](const Transfer& each) { return each.envelope.context == context; },
                revocation_);
  refuse_messages(context);
  std::set<Peer> peers;
  open_transfers_.for_each([&](Transfer* transfer) {
    if (transfer->is_piece || transfer->envelope.context != context) return;
    transfer->note(revocation_);
    peers.insert(transfer->peer);
  });
  for (const Peer peer : peers) outbox_.send(peer, {context, 0, 0, kRevoked, Urgency::kAlways});
  show_work();
}

void Engine::on_revoked(Peer from, uint64_t context) {
  open_transfers_.for_each([&](Transfer* transfer) {
    if (!transfer->is_piece && transfer->peer == from && transfer->envelope.context == context) {
      transfer->note(revocation_);
    }
  });
  refuse_messages(context);
}

void Engine::refuse_messages(uint64_t context) {
  std::vector<UnexpectedMessage*> refused;
  matcher_.for_each_message([&](UnexpectedMessage& message) {
    const bool sender_waits = (message.rendezvous && !message.spool) || message.synchronous_id != 0;
    if (message.envelope.context == context && sender_waits) refused.push_back(&message);
  });
  for (UnexpectedMessage* message : refused) {
    if (revoked_.contains(context)) outbox_.send(message->peer, {context, 0, 0, kRevoked});
    const uint64_t id =
        message->rendezvous ? message->rendezvous->send_id : message->synchronous_id;
    outbox_.send(message->peer, {id, message->size, 0, kFin});
    take(*message);
  }
}

// Once a receive is complete the program may post the next one, and a message that stays in its
// lane until then is spared a copy. So after a receive has completed, a poll goes on only while
// messages find their receives.
bool Engine::on_packet(Peer from, const Header& header, Bytes payload) {
  if (header.urgency != Urgency::kNone) urgent_packets_.add();
  if (header.kind != kEager) return on_other_packet(from, header, payload);
  if (eager_.on_first(from, header, payload)) {
    completed_in_poll_ = matcher_.has_receives();
    return !completed_in_poll_;
  }
  throttle_.on_arrival(from, held_bytes());
  return std::exchange(completed_in_poll_, false);
}

[[gnu::noinline]] bool Engine::on_other_packet(Peer from, const Header& header, Bytes payload) {
  switch (header.kind) {
    case kMore: return eager_.on_more(from, payload);
    case kEnvelope:
      eager_.on_envelope(from, header, decode<uint64_t>(from, payload));
      throttle_.on_arrival(from, held_bytes());
      return false;
    case kLate: eager_.on_late(from, header, payload); return false;
    case kRts: on_rts(from, header, decode<Rts>(from, payload), nullptr); return false;
    case kPipelineRts: {
      const auto announcement = decode<PipelineRts>(from, payload);
      on_rts(from, header, announcement.rts, &announcement.sender);
      return false;
    }
    case kPull:
    case kPiece:
    case kStaged:
    case kVacated:
    case kLost: pipeline_.on_packet(from, header, payload); return false;
    case kCts: return rendezvous_.on_cts(from, header, decode<Cts>(from, payload));
    case kData: return rendezvous_.on_data(from, header, payload);
    case kFin: return rendezvous_.on_fin(from, header);
    case kThrottle: throttle_.on_packet(from, header); return false;
    case kSynchronous: return on_synchronous(from, envelope_of(header), payload);
    case kRevoked: on_revoked(from, header.subject); return false;
    default: reject_packet(from);
  }
}

void Engine::on_rts(Peer from, const Header& header, const Rts& rts, const SenderMemory* sender) {
  const Envelope envelope = envelope_of(header);
  if (Transfer* receive = matcher_.take_receive(envelope)) {
    receive->match(envelope, from, rts.size);
    return accept(*receive, rts, sender);
  }
  UnexpectedMessage::Owner message =
      matcher_.make(envelope, from, rts.size, sender ? sizeof *sender : 0);
  message->rendezvous = rts;
  message->pipelined = sender != nullptr;
  if (sender) new (message->payload()) SenderMemory(*sender);
  if (const auto spooling = static_cast<Spooling>(header.size); spooling != Spooling::kForbidden) {
    const bool remote = routes_[from]->traits.reach == Lane::Reach::kNetwork;
    const size_t natively = remote ? buffering_.between_nodes : buffering_.within_node;
    // A program that runs with a private heap must not stall with a shared one.
    const size_t promised =
        !remote && rts.source.key != 0 ? std::max(natively, eager_limit(from)) : natively;
    const size_t at_once = remote || spooling != Spooling::kAwaited ? 0 : buffering_.while_away;
    using enum UnexpectedMessage::Waitlist;
    spooler_.add(*message, rts.size <= at_once    ? kAtOnce
                           : rts.size <= promised ? kPromised
                                                  : kOther);
  }
  hold_announced(std::move(message));
}

void Engine::hold_announced(UnexpectedMessage::Owner message) {
  const uint64_t context = message->envelope.context;
  matcher_.hold(std::move(message));
  if (has_faults_ && revoked_.contains(context)) refuse_messages(context);
}

void Engine::accept(Transfer& receive, const Rts& rts, const SenderMemory* sender) {
  if (sender || receive.memory.device) [[unlikely]]
    return pipeline_.accept(receive, rts, sender ? *sender : SenderMemory{});
  rendezvous_.accept(receive, rts);
}

}  // namespace pinion::transport
