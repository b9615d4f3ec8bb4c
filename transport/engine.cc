#include "transport/engine.h"

#include <algorithm>

namespace pinion::transport {

Engine::Engine(Routes routes, DeviceAccess& devices, Vigil::Membership membership)
    : routes_(std::move(routes)), devices_(devices), vigil_(std::move(membership)) {
  for (Lane* lane : routes_) {
    if (lane && std::find(lanes_.begin(), lanes_.end(), lane) == lanes_.end()) {
      lanes_.push_back(lane);
    }
  }
}

void Engine::send(Transfer& send, bool synchronous) {
  const bool waits = synchronous || send.memory.device;
  if (!waits && try_send(send.peer, send.envelope, send.buffer)) return send.finish();
  if (const Failure* loss = vigil_.loss_of(send.peer, 0)) return send.fail(*loss);
  send.finished.store(false, std::memory_order_relaxed);
  const Lane::Traits& lane = routes_[send.peer]->traits;
  lane.bytes_sent.add(send.buffer.size);
  if (waits || send.buffer.size > lane.eager_limit ||
      !throttle_.allows_eager(send.peer, send.buffer.size)) {
    counters.messages_rendezvous.add();
    if (relay_.is_for(send)) return relay_.announce(send);
    rendezvous_.announce(send, envelope_header(kReady, send.envelope, 0));
  } else {
    counters.messages_eager.add();
    outbox_.send_message(send, envelope_header(kEager, send.envelope, send.buffer.size));
  }
}

void Engine::receive_slowly(Transfer& receive) {
  if (Message* message = probe(receive.envelope)) return this->receive(receive, take(*message));
  if (const Failure* loss = vigil_.loss_of(receive.peer, receive.envelope.context))
    return receive.fail(*loss);
  post(receive);
}

void Engine::receive(Transfer& receive, Message::Owner message) {
  receive.finished.store(false, std::memory_order_relaxed);
  receive.match(message->envelope, message->peer, message->size);
  if (!message->rendezvous && eager_.deliver(*message, receive)) return;
  const Failure* loss = vigil_.loss_of(message->peer, 0);
  if (!message->rendezvous) {
    if (loss) eager_.abandon(message->peer, *loss);
  } else if (loss) {
    receive.fail(*loss);
  } else {
    const auto* offer = reinterpret_cast<const Offer*>(message->payload());
    accept(receive, *message->rendezvous, message->relayed ? offer : nullptr);
  }
}

Message::Owner Engine::take(Message& message) {
  Message::Owner taken = matcher_.take(message);
  ++messages_taken_;
  throttle_.on_match(held_bytes());
  return taken;
}

void Engine::cancel(Transfer& receive) {
  if (!receive.posted) return;
  matcher_.withdraw(receive);
  receive.cancelled = true;
  receive.finish();
}

// A rank's messages to itself are in its memory either way.
inline bool Engine::poll_lanes(Waiting waiting) {
  const bool wanted = !is_flooded() || pace_.allows(held_bytes(), waiting, Clock::now());
  bool happened = false;
  for (Lane* lane : lanes_) {
    if (wanted || lane->traits.reach == Lane::Reach::kSelf) [[likely]] {
      happened |= lane->poll(*this);
    } else {
      lane->tend();
    }
  }
  return happened;
}

bool Engine::progress(Waiting waiting) {
  polls_.add();
  completed_in_poll_ = false;
  if (check_due_.load(std::memory_order_relaxed)) [[unlikely]]
    check_peers();
  bool happened = poll_lanes(waiting);
  if (!relay_.empty()) happened |= relay_.progress();
  if (!outbox_.empty()) happened |= outbox_.flush();
  devices_.tidy();
  return happened;
}

void Engine::check_peers() {
  check_due_.store(false, std::memory_order_relaxed);
  if (standing_down_) return;
  vigil_.end_job_on_untold_loss();
  std::set<Peer> awaited(outbox_.waiting().begin(), outbox_.waiting().end());
  eager_.list_awaited(awaited);
  for (const Peer peer : vigil_.overdue(matcher_, ledger_, std::move(awaited))) {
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
  ledger_.for_each([&](const Transfer* transfer) { in_transfer.insert(transfer->peer); });
  was_sent_to |= std::ranges::count(outbox_.waiting(), peer) != 0;
  const Failure& loss = vigil_.note_loss(peer, cause, was_sent_to && !in_transfer.contains(peer));
  outbox_.drop(peer);
  relay_.abandon(peer, loss);
  ledger_.fail_all_with(peer, loss);
  eager_.abandon(peer, loss);
  std::vector<Transfer*> doomed;
  matcher_.for_each_receive([&](Transfer& receive) {
    if (vigil_.loss_of(receive.peer, receive.envelope.context)) doomed.push_back(&receive);
  });
  for (Transfer* receive : doomed) {
    matcher_.withdraw(*receive);
    receive->fail(loss);
  }
}

// Once a receive is complete the program may post the next one, and a message that waits for that
// in its lane is spared a copy. So a poll goes on only while messages find their receives.
bool Engine::on_packet(Peer from, const Header& header, Bytes payload) {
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
    case kReady:
      on_ready(from, envelope_of(header), decode<Ready>(from, payload), nullptr);
      return false;
    case kRelayReady: {
      const auto announcement = decode<RelayReady>(from, payload);
      on_ready(from, envelope_of(header), announcement.ready, &announcement.offer);
      return false;
    }
    case kPull:
    case kPiece:
    case kStaged:
    case kVacated:
    case kLost: relay_.on_packet(from, header, payload); return true;
    case kAsk: return rendezvous_.on_ask(from, header, decode<Ask>(from, payload));
    case kData: return rendezvous_.on_data(from, header, payload);
    case kSettled: return rendezvous_.on_settled(from, header);
    case kThrottle: throttle_.on_packet(from, header); return false;
    default: reject_packet(from);
  }
}

void Engine::on_ready(Peer from, const Envelope& envelope, const Ready& ready, const Offer* offer) {
  if (Transfer* receive = matcher_.take_receive(envelope)) {
    receive->match(envelope, from, ready.size);
    return accept(*receive, ready, offer);
  }
  Message::Owner message = Message::make(envelope, from, ready.size, offer ? sizeof *offer : 0);
  message->rendezvous = ready;
  message->relayed = offer != nullptr;
  if (offer) new (message->payload()) Offer(*offer);
  matcher_.hold(std::move(message));
}

void Engine::accept(Transfer& receive, const Ready& ready, const Offer* offer) {
  if (offer || receive.memory.device) [[unlikely]]
    return relay_.accept(receive, ready, offer ? *offer : Offer{});
  rendezvous_.accept(receive, ready);
}

}  // namespace pinion::transport
