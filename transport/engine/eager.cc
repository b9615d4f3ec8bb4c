#include "transport/engine/eager.h"

namespace pinion::transport {

bool Eager::begin_arrival(Peer from, const Header& header, Bytes payload, Transfer* receive) {
  Arriving& arriving = arriving_[from];
  require_well_formed(arriving.size == 0 && header.size <= kMostEagerBytes, from);
  arriving = {receive, nullptr, 0, header.size};
  if (!receive) {
    UnexpectedMessage::Owner message =
        matcher_.make(envelope_of(header), from, header.size, header.size);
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

bool Eager::deliver(UnexpectedMessage& message, Transfer& receive) {
  Arriving& arriving = arriving_[message.peer];
  const bool whole = arriving.message != &message;
  store(receive, 0, {message.payload(), whole ? message.size : arriving.position});
  if (whole) {
    receive.finish();
  } else {
    arriving.message = nullptr;
    arriving.receive = &receive;
  }
  return whole;
}

}  // namespace pinion::transport
