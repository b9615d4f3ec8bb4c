#include "transport/engine/eager.h"

namespace pinion::transport {

Eager::Arriving Eager::expect(Peer from, const Header& header, Transfer* receive) {
  require_well_formed(header.size <= kMostEagerBytes, from);
  Arriving arriving{receive, nullptr, 0, header.size};
  if (!receive) {
    UnexpectedMessage::Owner message =
        matcher_.make(envelope_of(header), from, header.size, header.size);
    arriving.message = message.get();
    matcher_.hold(std::move(message));
  }
  return arriving;
}

bool Eager::begin_arrival(Peer from, const Header& header, Bytes payload, Transfer* receive) {
  require_well_formed(arriving_[from].size == 0, from);
  arriving_[from] = expect(from, header, receive);
  return on_more(from, payload);
}

void Eager::on_envelope(Peer from, const Header& header, uint64_t id) {
  require_well_formed(id != 0 && !late_.contains({from, id}), from);
  const Envelope envelope = envelope_of(header);
  Transfer* receive = matcher_.take_receive(envelope);
  if (receive) receive->match(envelope, from, header.size);
  const Arriving& late = late_[{from, id}] = expect(from, header, receive);
  if (late.message) late.message->late_id = id;
}

void Eager::on_late(Peer from, const Header& header, Bytes payload) {
  const auto entry = late_.extract({from, header.subject});
  require_well_formed(entry && arriving_[from].size == 0, from);
  const Arriving& late = entry.mapped();
  if (late.message) late.message->late_id = 0;
  if (header.detail == 0) {
    arriving_[from] = late;
    on_more(from, payload);
  } else if (late.receive) {
    late.receive->fail(unread_gpu_of(from));
  } else {
    late.message->lost = true;
  }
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
  if (receive) conclude(*receive);
  return receive != nullptr;
}

bool Eager::deliver(UnexpectedMessage& message, Transfer& receive) {
  if (message.lost) [[unlikely]] {
    receive.fail(unread_gpu_of(message.peer));
    return true;
  }
  Arriving& arriving =
      message.late_id != 0 ? late_[{message.peer, message.late_id}] : arriving_[message.peer];
  const bool whole = arriving.message != &message;
  const bool finishes = whole && !receive.memory.device;
  store(receive, 0, {message.payload(), whole ? message.size : arriving.position});
  if (whole) {
    conclude(receive);
  } else {
    arriving.message = nullptr;
    arriving.receive = &receive;
  }
  return finishes;
}

void Eager::abandon(Peer from, const Failure& cause) {
  if (arriving_[from].receive) {
    Transfer& receive = *std::exchange(arriving_[from], {}).receive;
    deliveries_.drop(receive);
    receive.fail(cause);
  }
  std::erase_if(late_, [&](const auto& entry) {
    Transfer* receive = entry.first.first == from ? entry.second.receive : nullptr;
    if (receive) receive->fail(cause);
    return receive != nullptr;
  });
}

}  // namespace pinion::transport
