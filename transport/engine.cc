#include "transport/engine.h"

#include <algorithm>

namespace pinion::transport {

Engine::Engine(Routes routes, DeviceAccess& devices)
    : routes_(std::move(routes)), devices_(devices) {
  for (Lane* lane : routes_) {
    if (lane && std::find(lanes_.begin(), lanes_.end(), lane) == lanes_.end()) {
      lanes_.push_back(lane);
    }
  }
}

void Engine::send(Transfer& send, bool synchronous) {
  const bool waits = synchronous || send.memory.device;
  if (!waits && try_send(send.peer, send.envelope, send.buffer)) return send.finish();
  send.finished.store(false, std::memory_order_relaxed);
  const Lane::Traits& lane = routes_[send.peer]->traits;
  lane.bytes_sent.add(send.buffer.size);
  if (waits || send.buffer.size > lane.eager_limit ||
      !throttle_.allows_eager(send.peer, send.buffer.size)) {
    counters.messages_rendezvous.add();
    if (send.memory.device) return relay_.announce(send);
    rendezvous_.announce(send, envelope_header(kReady, send.envelope, 0));
  } else {
    counters.messages_eager.add();
    outbox_.send_message(send, envelope_header(kEager, send.envelope, send.buffer.size));
  }
}

void Engine::receive(Transfer& receive) {
  if (Message* message = probe(receive.envelope)) return this->receive(receive, take(*message));
  receive.finished.store(false, std::memory_order_relaxed);
  matcher_.post(receive);
}

void Engine::receive(Transfer& receive, Message::Owner message) {
  receive.finished.store(false, std::memory_order_relaxed);
  receive.match(message->envelope, message->peer, message->size);
  if (message->rendezvous) {
    const auto* outpost = reinterpret_cast<const cuda::Outpost*>(message->payload());
    accept(receive, *message->rendezvous, message->from_device ? outpost : nullptr);
  } else {
    eager_.deliver(*message, receive);
  }
}

Message::Owner Engine::take(Message& message) {
  Message::Owner taken = matcher_.take(message);
  ++messages_taken_;
  throttle_.on_match(held_bytes());
  return taken;
}

void Engine::cancel(Transfer& receive) {
  matcher_.withdraw(receive);
  receive.finish();
}

bool Engine::progress() {
  polls_.add();
  bool happened = false;
  for (Lane* lane : lanes_) happened |= lane->poll(*this);
  if (!relay_.empty()) happened |= relay_.progress();
  if (!outbox_.empty()) happened |= outbox_.flush();
  devices_.tidy();
  return happened;
}

bool Engine::on_packet(Peer from, const Header& header, Bytes payload) {
  if (header.kind == kEager) [[likely]] {
    if (eager_.on_first(from, header, payload)) return true;
    throttle_.on_arrival(from, held_bytes());
    return false;
  }
  switch (header.kind) {
    case kMore: return eager_.on_more(from, payload);
    case kReady:
      on_ready(from, envelope_of(header), decode<Ready>(from, payload), nullptr);
      return false;
    case kDeviceReady: {
      const auto announcement = decode<DeviceReady>(from, payload);
      on_ready(from, envelope_of(header), announcement.ready, &announcement.outpost);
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
    default: require_well_formed(false, from); return false;
  }
}

void Engine::on_ready(Peer from, const Envelope& envelope, const Ready& ready,
                      const cuda::Outpost* outpost) {
  if (Transfer* receive = matcher_.take_receive(envelope)) {
    receive->match(envelope, from, ready.size);
    return accept(*receive, ready, outpost);
  }
  Message::Owner message = Message::make(envelope, from, ready.size, outpost ? sizeof *outpost : 0);
  message->rendezvous = ready;
  message->from_device = outpost != nullptr;
  if (outpost) new (message->payload()) cuda::Outpost(*outpost);
  matcher_.hold(std::move(message));
}

void Engine::accept(Transfer& receive, const Ready& ready, const cuda::Outpost* outpost) {
  if (outpost || receive.memory.device) [[unlikely]]
    return relay_.accept(receive, ready, outpost ? *outpost : cuda::Outpost{});
  rendezvous_.accept(receive, ready);
}

}  // namespace pinion::transport
