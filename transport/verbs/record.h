// The lane's format on the wire. A send holds one record, or several small ones that had to wait.
#pragma once

#include "transport/lane.h"

namespace pinion::transport::verbs {

// A Header and the flow control, and then the payload. With 8 bytes of that it is 32 bytes, which
// mlx5 delivers within the completion.
struct Record {
  // Flow control alone. Such a record is a send of its own, and needs no credit.
  static constexpr uint8_t kNoPacket = UINT8_MAX;

  enum Flags : uint8_t {
    kUrgency = 3,     // The Header's.
    kStarved = 4,     // The sender has no more credits.
    kRecall = 8,      // The addressee is to surrender credits.
    kSurrender = 16,  // The sender surrenders `size` credits.
  };

  static size_t footprint(size_t payload_size) {
    return round_up(sizeof(Record) + payload_size, 8);
  }

  static Record of(const Header& header, size_t payload_size) {
    return {header.subject,
            header.detail,
            static_cast<uint16_t>(header.size),
            static_cast<uint16_t>(payload_size),
            0,
            static_cast<uint8_t>(header.kind),
            static_cast<uint8_t>(header.urgency)};
  }
  Header header() const {
    return {subject, detail, size, kind, static_cast<Urgency>(flags & kUrgency)};
  }

  uint64_t subject = 0;
  uint64_t detail = 0;
  uint16_t size = 0;
  uint16_t payload_size = 0;
  uint16_t credits = 0;
  uint8_t kind = kNoPacket;
  uint8_t flags = 0;
};

constexpr size_t kFragmentSize = 8 * kKiB;
// Above this, a read from a cached registration beats the two copies.
constexpr size_t kEagerLimit = 16 * kKiB;
static_assert(kEagerLimit <= UINT16_MAX, "Record::size holds the size of an eager message");
constexpr size_t kSlotSize = round_up(sizeof(Record) + kFragmentSize, kCacheLine);

}  // namespace pinion::transport::verbs
