#include "transport/engine/device/deliveries.h"

namespace pinion::transport {

// A packet cannot wait for a chunk. These chunks may wait for a kernel, and so count against no
// peer's share.
void Deliveries::gather(Transfer& receive, size_t position, Bytes bytes) {
  if (bytes.empty()) return;
  auto delivery = find(receive);
  if (delivery == gathering_.end()) {
    const size_t size = receive.accepted_size();
    delivery = gathering_.insert(
        delivery, {&receive, devices_.take_chunk(false, kAnyPeer, receive.memory, size)});
    if (delivery->chunk.empty()) delivery->block.reset(static_cast<std::byte*>(std::malloc(size)));
    if (delivery->bytes() == nullptr) fatal("out of memory for staging device buffers");
  }
  std::ranges::copy(bytes, delivery->bytes() + position);
}

void Deliveries::start(Transfer& receive) {
  const auto delivery = find(receive);
  if (delivery == gathering_.end()) return receive.finish();  // The message is empty.
  started_.splice(started_.end(), gathering_, delivery);
}

void Deliveries::start(Transfer& receive, Block whole) {
  started_.push_back({&receive, {}, std::move(whole)});
}

void Deliveries::drop(Transfer& receive) {
  const auto delivery = find(receive);
  if (delivery == gathering_.end()) return;
  devices_.give_chunk(false, kAnyPeer, delivery->chunk);
  gathering_.erase(delivery);
}

bool Deliveries::progress() {
  bool happened = false;
  started_.remove_if([&](Delivery& delivery) {
    Transfer& receive = *delivery.receive;
    if (!delivery.copy && receive.ready.done()) {
      delivery.copy = devices_.unpack(receive, {0, receive.accepted_size()},
                                      cuda::Packed::on_host(delivery.bytes()));
      happened = true;
    }
    if (!delivery.copy || !delivery.copy->done()) return false;
    devices_.give_chunk(false, kAnyPeer, delivery.chunk);
    receive.note(delivery.copy->failure());
    receive.finish();
    return happened = true;
  });
  return happened;
}

}  // namespace pinion::transport
