#include "transport/engine/rendezvous.h"

namespace pinion::transport {

// Null unless the peer may be given that much of the transfer's buffer to map.
MappedMemory* Rendezvous::mapping_for(const Transfer& transfer, size_t size) const {
  const NodeLane* node = routes_[transfer.peer]->node;
  const bool is_fit = size >= MappedMemory::kLeastSize && !transfer.borrows_exposure &&
                      !transfer.memory.device && !transfer.reduction;
  return node && is_fit ? node->mapped : nullptr;
}

// A rank that only sends, and to many, leaves the copies to its receivers, which work in parallel.
RemoteMemory Rendezvous::share_source(const Transfer& send, bool may_be_eager, bool is_receiving) {
  MappedMemory* mapped = mapping_for(send, send.buffer.size);
  if (mapped == nullptr) return {};
  is_receiving |= received_ahead_ > 0;
  if (received_ahead_ > 0) --received_ahead_;
  return send.multicast == 0 && (is_receiving || open_transfers_.size() < 4)
             ? mapped->share_source(send.peer, send.buffer, may_be_eager)
             : mapped->share(send.peer, send.buffer, send.buffer.size);
}

RemoteMemory Rendezvous::share_target(const Transfer& receive) {
  const size_t size = receive.accepted_size();
  MappedMemory* mapped = mapping_for(receive, size);
  return mapped ? mapped->share(receive.peer, receive.buffer, size) : RemoteMemory{};
}

std::optional<Buffer> Rendezvous::view(Peer owner, RemoteMemory memory, size_t size) {
  const NodeLane* node = routes_[owner]->node;
  if (!node || !node->mapped || memory.key == 0) return std::nullopt;
  return node->mapped->view(owner, memory, size);
}

void Rendezvous::announce(Transfer& send, const Header& header, RemoteMemory shared) {
  open_transfers_.open(send, send.buffer.size);
  // Within a node, the packets of a multicast cost the sender one copy for all of its peers.
  const bool shares_packets = send.multicast != 0 && send.attended && routes_[send.peer]->node;
  if (shared.key != 0) {
    send.exposure.memory = shared;
  } else if (!shares_packets) {
    expose(send, send.buffer.size, cache::kRemoteRead);
  }
  if (send.attended) attend(send);
  const Rts rts{send.id, send.buffer.size, send.exposure.memory};
  outbox_.send(send.peer, header, encode(rts));
}

void Rendezvous::attend(Transfer& send) {
  NodeLane* node = routes_[send.peer]->node;
  if (!node || send.done() || !send.exposure.memory) return;
  const uint64_t key = send.exposure.memory.key;
  if (key == 0) {
    node->attend(send.peer, send.id, {send.buffer.base, send.buffer.base + send.buffer.size});
  } else if ((key & MappedMemory::kToBeWritten) != 0) {
    node->attend(send.peer, send.id, {});
  }
}

bool Rendezvous::open_receive(Transfer& receive, const Rts& rts) {
  const size_t size = receive.accepted_size();
  receive.peer_id = rts.send_id;
  if (size < rts.size || size == 0) {
    outbox_.send(receive.peer, {rts.send_id, rts.size - size, 0, kFin});
  }
  size == 0 ? receive.finish() : open_transfers_.open(receive, size);
  return size > 0;
}

void Rendezvous::accept(Transfer& receive, const Rts& rts) {
  if (!open_receive(receive, rts) || copy_from_view(receive, rts)) return;
  const size_t size = receive.accepted_size();
  NodeLane* node = routes_[receive.peer]->node;
  const RemoteMemory shared = share_target(receive);
  if (shared.key != 0) {
    receive.exposure.memory = shared;
  } else if (rts.source) {
    expose(receive, size, cache::kLocalWrite);
  }
  if (!rts.source || !receive.exposure.memory ||
      (node && node->prefers_packets(receive.peer, rts.send_id, size))) {
    send_cts(receive, {0, size});
  } else if (const uint64_t ticket = node ? node->offer(receive.peer) : 0) {
    share_copy(receive, rts.source, ticket);
  } else {
    read(receive, rts.source, {0, size});
  }
}

// False if the sender's buffer cannot be mapped. A sender that is waiting takes a half of a long
// copy, or all of it if it has asked to; one that is away, or busy with a receive of its own, holds
// nothing up.
bool Rendezvous::copy_from_view(Transfer& receive, const Rts& rts) {
  constexpr size_t kLeastToShare = 128 * kKiB;
  constexpr size_t kMostNeighbours = 26;
  const size_t size = receive.accepted_size();
  const std::optional<Buffer> source = view(receive.peer, rts.source, size);
  if (!source || (receive.reduction && !source->contiguous())) return false;
  NodeLane& node = *routes_[receive.peer]->node;
  node.mapped->note_change(receive.buffer.base);
  received_ahead_ = std::min(received_ahead_ + 1, kMostNeighbours);
  const auto copy = [&](Part part) {
    if (receive.reduction) {
      receive.store(part.position, {pointer_to(source->base + part.position), part.size});
    } else {
      node.mapped->read(receive.peer, rts.source, *source, receive.buffer, part.position,
                        part.size);
    }
    counters.bytes_mapped.add(part.size);
    return part.size;
  };
  const bool sender_would_write = (rts.source.key & MappedMemory::kToBeWritten) != 0;
  const RemoteMemory target =
      sender_would_write || size >= kLeastToShare ? share_target(receive) : RemoteMemory{};
  if (target.key != 0) receive.exposure.memory = target;
  if (sender_would_write && target && node.is_attended(receive.peer, rts.send_id)) {
    send_cts(receive, {0, size});
    return true;
  }
  const uint64_t ticket = target.key != 0 ? node.offer(receive.peer) : 0;
  const Part own{0, ticket != 0 ? round_down(size / 2, 4 * kKiB) : size};
  const Part offered{own.size, size - own.size};
  if (ticket != 0) send_cts(receive, offered, ticket);
  size_t copied = copy(own);
  if (ticket != 0 && node.retract(receive.peer, ticket)) copied += copy(offered);
  settle_both(receive, copied);
  return true;
}

void Rendezvous::expose(Transfer& transfer, size_t size, cache::Access access) {
  Lane& lane = *routes_[transfer.peer];
  if (transfer.borrows_exposure || !transfer.buffer.contiguous() || transfer.reduction ||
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
  send_cts(receive, offered, ticket);
  read(receive, source, own);
  if (routes_[receive.peer]->node->retract(receive.peer, ticket)) read(receive, source, offered);
}

void Rendezvous::read(Transfer& receive, RemoteMemory source, Part part) {
  switch (routes_[receive.peer]->read(receive.peer, source, receive.exposure, part.position,
                                      part.size, receive.id)) {
    case Lane::Read::kDone: settle_both(receive, part.size); break;
    case Lane::Read::kRefused: send_cts(receive, part); break;
    case Lane::Read::kStarted: break;
  }
}

void Rendezvous::on_read(uint64_t receive_id, size_t size) {
  settle_both(*open_transfers_.find(receive_id), size);
}

void Rendezvous::send_cts(Transfer& receive, Part part, uint64_t ticket) {
  const bool is_mapped = routes_[receive.peer]->node && receive.exposure.memory.key != 0;
  const RemoteMemory target = ticket != 0 || is_mapped ? receive.exposure.memory : RemoteMemory{};
  const Cts cts{receive.id, part.position, part.size, ticket, target};
  const Urgency urgency = ticket != 0 ? Urgency::kNone : Urgency::kAlways;
  outbox_.send(receive.peer, {receive.peer_id, 0, 0, kCts, urgency}, encode(cts));
}

bool Rendezvous::on_cts(Peer from, const Header& header, const Cts& cts) {
  NodeLane* node = routes_[from]->node;
  require_well_formed(cts.ticket == 0 || node != nullptr, from);
  if (cts.ticket != 0 && !node->claim(from, cts.ticket)) return false;
  Transfer& send = named(from, header.subject, {cts.position, cts.size});
  require_well_formed(!send.memory.device, from);
  send.peer_id = cts.receive_id;
  if (write(send, cts)) return settle_both(send, cts.size);
  outbox_.stream(send, cts.position, cts.size);
  return false;
}

bool Rendezvous::write(Transfer& send, const Cts& cts) {
  NodeLane* node = routes_[send.peer]->node;
  // The packets of a multicast cost one copy for all of its peers.
  if (cts.ticket == 0 && send.multicast != 0 && send.exposure.memory.key == 0) return false;
  if (const auto target = view(send.peer, cts.target, cts.position + cts.size)) {
    node->mapped->write(send.peer, send.exposure.memory, send.buffer, *target, cts.position,
                        cts.size);
    counters.bytes_mapped.add(cts.size);
    return true;
  }
  const uintptr_t start = send.buffer.base + cts.position;
  return cts.ticket != 0 && cts.target && send.buffer.contiguous() &&
         node->write(send.peer, {start, start + cts.size}, cts.target + cts.position);
}

bool Rendezvous::on_data(Peer from, const Header& header, Bytes payload) {
  Transfer& receive = named(from, header.subject, {header.detail, payload.size()});
  receive.store(header.detail, payload);
  return open_transfers_.settle(receive, payload.size());
}

bool Rendezvous::on_fin(Peer from, const Header& header) {
  return open_transfers_.settle(named(from, header.subject, {0, header.detail}), header.detail);
}

bool Rendezvous::settle_both(Transfer& transfer, size_t size) {
  // The kFin of a pipeline's piece is urgent, since it makes room for the next piece.
  const Urgency urgency = transfer.is_piece ? Urgency::kAlways : transfer.urgency(Urgency::kAlways);
  outbox_.send(transfer.peer, {transfer.peer_id, size, 0, kFin, urgency});
  return open_transfers_.settle(transfer, size);
}

Transfer& Rendezvous::named(Peer from, uint64_t id, Part part) {
  Transfer* transfer = open_transfers_.find(id);
  if (transfer == nullptr) reject_packet(from);
  require_well_formed(transfer->peer == from && !transfer->pipelined &&
                          part.size <= transfer->unsettled &&
                          part.lies_within(transfer->buffer.size),
                      from);
  return *transfer;
}

}  // namespace pinion::transport
