#include "transport/verbs/datagram_stream.h"

#include <utility>

namespace pinion::transport::verbs {

void DatagramStream::send(Bytes packet) {
  const size_t most = datagrams_.most_payload_for(peer_);
  do {
    const Bytes part = packet.first(std::min(packet.size(), most));
    packet = packet.subspan(part.size());
    segments_.push_back({{part.begin(), part.end()}, packet.empty()});
  } while (!packet.empty());
  advance(Clock::now());
}

void DatagramStream::advance(Clock::time_point now) {
  if (owes_acknowledgement_ && datagrams_.has_room()) {
    owes_acknowledgement_ = false;
    datagrams_.send(peer_, {.kind = Datagram::kAcknowledgement, .number = expected_});
  }
  if (segments_.empty() || !datagrams_.has_room()) return;
  if (retry_.is_due(now)) {
    retry_.note_try(now);
    sent_ = 0;
  }
  for (; sent_ < std::min(segments_.size(), kWindow) && datagrams_.has_room(); ++sent_) {
    const Segment& segment = segments_[sent_];
    datagrams_.send(peer_,
                    {.kind = Datagram::kSegment,
                     .ends_packet = segment.ends_packet,
                     .number = static_cast<uint32_t>(first_number_ + sent_)},
                    segment.bytes);
  }
}

Bytes DatagramStream::on_segment(const Datagram& segment, Bytes payload, bool wanted) {
  owes_acknowledgement_ = true;
  if (!wanted || segment.number != expected_) return {};
  ++expected_;
  if (std::exchange(is_whole_, segment.ends_packet != 0)) arriving_.clear();
  arriving_.insert(arriving_.end(), payload.begin(), payload.end());
  return is_whole_ ? arriving_ : Bytes();
}

// One that acknowledges nothing new still shows that the peer is there.
void DatagramStream::on_acknowledgement(const Datagram& acknowledgement) {
  const uint32_t taken = acknowledgement.number - first_number_;
  if (taken > segments_.size()) return;
  segments_.erase(segments_.begin(), segments_.begin() + taken);
  first_number_ += taken;
  sent_ -= std::min<size_t>(sent_, taken);
  if (taken == 0) return retry_.forgive();
  retry_ = {};
  if (!segments_.empty()) retry_.note_try(Clock::now());
}

}  // namespace pinion::transport::verbs
