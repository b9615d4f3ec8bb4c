#include "transport/engine/rendezvous.h"

namespace pinion::transport {

void Rendezvous::announce(Transfer& send, const Header& header) {
  ledger_.open(send, send.buffer.size);
  expose(send, send.buffer.size, cache::kRemoteRead);
  if (send.attended) attend(send);
  const Ready ready{send.id, send.buffer.size, send.exposure.memory};
  outbox_.send(send.peer, header, encode(ready));
}

void Rendezvous::attend(Transfer& send) {
  if (send.done() || !send.exposure.memory) return;
  routes_[send.peer]->attend(send.peer, send.id);
}

bool Rendezvous::open_receive(Transfer& receive, const Ready& ready) {
  const size_t size = receive.accepted_size();
  receive.peer_id = ready.send_id;
  if (size < ready.size || size == 0) {
    outbox_.send(receive.peer, {ready.send_id, ready.size - size, 0, kSettled});
  }
  size == 0 ? receive.finish() : ledger_.open(receive, size);
  return size > 0;
}

void Rendezvous::accept(Transfer& receive, const Ready& ready) {
  if (!open_receive(receive, ready)) return;
  const size_t size = receive.accepted_size();
  if (ready.source) expose(receive, size, cache::kLocalWrite);
  Lane& lane = *routes_[receive.peer];
  if (!receive.exposure.memory || lane.prefers_packets(receive.peer, ready.send_id, size)) {
    ask(receive, {0, size});
  } else if (const uint64_t ticket = lane.offer(receive.peer)) {
    share_copy(receive, ready.source, ticket);
  } else {
    read(receive, ready.source, {0, size});
  }
}

void Rendezvous::expose(Transfer& transfer, size_t size, cache::Access access) {
  Lane& lane = *routes_[transfer.peer];
  if (transfer.borrows_exposure || !transfer.buffer.contiguous() || transfer.operand ||
      size <= lane.traits.eager_limit) {
    return;
  }
  transfer.exposure = lane.expose({transfer.buffer.base, transfer.buffer.base + size}, access);
}

// Each core copies a half. A sender that is busy elsewhere holds nothing up: the receiver takes
// the offer back.
void Rendezvous::share_copy(Transfer& receive, RemoteMemory source, uint64_t ticket) {
  const size_t size = receive.accepted_size();
  const size_t middle = round_up(receive.buffer.base + size / 2, kCacheLine) - receive.buffer.base;
  const Part own{0, middle};
  const Part offered{middle, size - middle};
  ask(receive, offered, ticket);
  read(receive, source, own);
  if (routes_[receive.peer]->retract(receive.peer, ticket)) read(receive, source, offered);
}

void Rendezvous::read(Transfer& receive, RemoteMemory source, Part part) {
  switch (routes_[receive.peer]->read(receive.peer, source, receive.exposure, part.position,
                                      part.size, receive.id)) {
    case Lane::Read::kDone: settle_both(receive, part.size); break;
    case Lane::Read::kRefused: ask(receive, part); break;
    case Lane::Read::kStarted: break;
  }
}

void Rendezvous::on_read(uint64_t receive_id, size_t size) {
  settle_both(*ledger_.find(receive_id), size);
}

void Rendezvous::ask(Transfer& receive, Part part, uint64_t ticket) {
  const RemoteMemory target = ticket != 0 ? receive.exposure.memory : RemoteMemory{};
  const Ask ask{receive.id, part.position, part.size, ticket, target};
  const Urgency urgency = ticket != 0 ? Urgency::kNone : Urgency::kAlways;
  outbox_.send(receive.peer, {receive.peer_id, 0, 0, kAsk, urgency}, encode(ask));
}

bool Rendezvous::on_ask(Peer from, const Header& header, const Ask& ask) {
  Lane& lane = *routes_[from];
  if (ask.ticket != 0 && !lane.claim(from, ask.ticket)) return false;
  Transfer& send = named(from, header.subject, {ask.position, ask.size});
  require_well_formed(!send.memory.device, from);
  send.peer_id = ask.receive_id;
  const uintptr_t start = send.buffer.base + ask.position;
  if (ask.ticket != 0 && lane.write(from, {start, start + ask.size}, ask.target + ask.position)) {
    return settle_both(send, ask.size);
  }
  outbox_.stream(send, ask.position, ask.size);
  return false;
}

bool Rendezvous::on_data(Peer from, const Header& header, Bytes payload) {
  Transfer& receive = named(from, header.subject, {header.detail, payload.size()});
  receive.store(header.detail, payload);
  return ledger_.settle(receive, payload.size());
}

bool Rendezvous::on_settled(Peer from, const Header& header) {
  return ledger_.settle(named(from, header.subject, {0, header.detail}), header.detail);
}

bool Rendezvous::settle_both(Transfer& transfer, size_t size) {
  // The end of a piece makes room for the next.
  const Urgency urgency = transfer.is_piece ? Urgency::kAlways : Urgency::kNone;
  outbox_.send(transfer.peer, {transfer.peer_id, size, 0, kSettled, urgency});
  return ledger_.settle(transfer, size);
}

Transfer& Rendezvous::named(Peer from, uint64_t id, Part part) {
  Transfer* transfer = ledger_.find(id);
  if (transfer == nullptr) reject_packet(from);
  require_well_formed(transfer->peer == from && !transfer->relayed &&
                          part.size <= transfer->unsettled &&
                          part.lies_within(transfer->buffer.size),
                      from);
  return *transfer;
}

}  // namespace pinion::transport
