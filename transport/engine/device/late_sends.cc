#include "transport/engine/device/late_sends.h"

namespace pinion::transport {

// These chunks may wait for a kernel, and so count against no peer's share.
bool LateSends::try_start(Transfer& send) {
  const size_t size = send.buffer.size;
  const DeviceAccess::Chunk chunk = devices_.take_chunk(true, kAnyPeer, send.memory, size);
  if (chunk.empty()) return false;
  std::optional<cuda::Ticket> copy;
  if (!send.has_ready) {
    copy = devices_.gpu().start_behind_program({cuda::Direction::kPack, send.memory, send.buffer, 0,
                                                size, cuda::Packed::on_host(chunk.data())});
  }
  if (copy && copy->failure()) {
    devices_.give_chunk(true, kAnyPeer, chunk);
    send.fail(*copy->failure());
    return true;
  }
  if (!copy) devices_.follow_program(send);
  Item& item = items_.emplace_back(&send, ++last_id_, chunk, copy);
  item.packets.peer = send.peer;
  outbox_.send(send.peer, envelope_header(kEnvelope, send.envelope, size), encode(item.id));
  return true;
}

void LateSends::send_bytes(Item& item) {
  Transfer& send = *std::exchange(item.send, nullptr);
  send.note(item.copy->failure());
  const Header header{item.id, send.failure ? 1U : 0U, 0, kLate,
                      send.urgency(Urgency::kIfReceiving)};
  item.packets.buffer = Buffer::of(item.chunk.data(), send.failure ? 0 : item.chunk.size());
  item.abandoned ? item.packets.finish() : outbox_.send_message(item.packets, header);
  send.finish();
}

bool LateSends::progress() {
  bool happened = false;
  items_.remove_if([&](Item& item) {
    if (!item.copy && item.send->ready.done()) {
      item.copy = devices_.pack(*item.send, {0, item.chunk.size()},
                                cuda::Packed::on_host(item.chunk.data()));
      happened = true;
    }
    if (item.send && item.copy && item.copy->done()) {
      send_bytes(item);
      happened = true;
    }
    if (!item.packets.done()) return false;
    devices_.give_chunk(true, kAnyPeer, item.chunk);
    return true;
  });
  return happened;
}

void LateSends::abandon(Peer peer, const Failure& cause) {
  for (Item& item : items_) {
    if (item.packets.peer != peer) continue;
    item.abandoned = true;
    if (item.send) item.send->note(cause);
  }
}

}  // namespace pinion::transport
