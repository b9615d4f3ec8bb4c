#include "transport/eager.h"

namespace pinion::transport {

// Drops what lies beyond the receive's buffer.
inline void Eager::store(Transfer& receive, size_t position, Bytes bytes) {
  if (position >= receive.buffer.size) return;
  const size_t size = std::min(bytes.size(), receive.buffer.size - position);
  if (receive.memory.device) [[unlikely]]
    return receive.note(devices_.unpack(receive, {position, size}, bytes.data()));
  receive.buffer.unpack(position, size, bytes.data());
}

bool Eager::on_first(Peer from, const Header& header, Bytes payload) {
  const Envelope envelope = envelope_of(header);
  Transfer* receive = matcher_.take_receive(envelope);
  if (receive) {
    receive->match(envelope, from, header.size);
    if (payload.size() == header.size) {
      store(*receive, 0, payload);
      receive->finish();
      return true;
    }
  }
  Arriving& arriving = arriving_[from];
  require_well_formed(arriving.size == 0 && header.size <= kMostEagerBytes, from);
  arriving = {receive, nullptr, 0, header.size};
  if (!receive) {
    Message::Owner message = Message::make(envelope, from, header.size, header.size);
    arriving.message = message.get();
    matcher_.hold(std::move(message));
  }
  return on_more(from, payload);
}

bool Eager::on_more(Peer from, Bytes payload) {
  Arriving& arriving = arriving_[from];
  Transfer* receive = arriving.receive;
  require_well_formed(
      (receive || arriving.message) && payload.size() <= arriving.size - arriving.position, from);
  if (receive) {
    store(*receive, arriving.position, payload);
  } else {
    std::copy(payload.begin(), payload.end(), arriving.message->payload() + arriving.position);
  }
  arriving.position += payload.size();
  if (arriving.position < arriving.size) return false;
  arriving = {};
  if (receive) receive->finish();
  return receive != nullptr;
}

void Eager::deliver(Message& message, Transfer& receive) {
  Arriving& arriving = arriving_[message.peer];
  const bool whole = arriving.message != &message;
  store(receive, 0, {message.payload(), whole ? message.size : arriving.position});
  if (whole) return receive.finish();
  arriving.message = nullptr;
  arriving.receive = &receive;
}

}  // namespace pinion::transport
