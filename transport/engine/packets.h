// What the protocols put into packets. All ranks of a job have the same byte order.
#pragma once

#include <cstring>

#include "base/log.h"
#include "cuda/gpu.h"
#include "transport/lane.h"

namespace pinion::transport {

// What a receive selects by. `source` is a rank of the communicator that `context` identifies.
struct Envelope {
  static constexpr int kAny = -1;

  uint64_t context = 0;
  int source = 0;
  int tag = 0;

  bool operator==(const Envelope&) const = default;
  bool has_wildcard() const { return source == kAny || tag == kAny; }
  bool accepts(const Envelope& message) const {
    return context == message.context && (source == message.source || source == kAny) &&
           (tag == message.tag || tag == kAny);
  }
};

// clang-format off
enum PacketKind : uint16_t {
  //                subject         detail          size            payload
  kEager,        // context         source and tag  of the message  its first bytes
  kMore,         //                                                 its next bytes
  kRts,          // context         source and tag  Spooling        Rts
  kCts,          // the send's id                                   Cts
  kData,         // the receive's   position                        bytes
  kFin,          // either's id     a byte count
  kThrottle,     //                 on or off
  kPipelineRts,  // context         source and tag  Spooling        PipelineRts
  kPull,         // the send's id                                   Pull
  kPiece,        // the receive's   position                        Rts
  kStaged,       // the receive's                                   Staged
  kVacated,      // the send's id   Staged::position
  kLost,         // the receive's   a byte count
  kRevoked,      // context
  kSynchronous,  // context         source and tag                  the send's id, then all bytes
  kEnvelope,     // context         source and tag  of the message  an id
  kLate,         // that id         1 if lost                       its first bytes
};
// clang-format on

// In the header of an RTS: whether the send may complete before it has a receive.
enum class Spooling : uint8_t {
  kForbidden,
  kAllowed,
  kAwaited,  // Allowed, and the sender is in a blocking call.
};

// A small synchronous send goes in one packet of up to this size, and the receiver answers with
// kFin once it has matched.
constexpr size_t kMostSynchronousBytes = 2 * kKiB;

// Some bytes of a message.
struct Part {
  // Splits off at most `most` bytes at the start.
  Part take(size_t most) {
    const Part first{position, std::min(size, most)};
    position += first.size;
    size -= first.size;
    return first;
  }

  bool lies_within(size_t whole) const { return size <= whole && position <= whole - size; }

  size_t position;
  size_t size;
};

struct Rts {
  uint64_t send_id;
  uint64_t size;
  RemoteMemory source;
};

struct Cts {
  uint64_t receive_id;
  uint64_t position;
  uint64_t size;
  // If not 0, this is only an offer: the sender may claim the part and write it to `target`.
  uint64_t ticket;
  RemoteMemory target;  // Without a ticket, only if the sender can map it.
};

// What the sender of a pipelined message has.
struct SenderMemory {
  uint64_t on_device = 0;
  cuda::IpcBuffer ipc_buffer;
};

struct PipelineRts {
  Rts rts;
  SenderMemory sender;
};

struct Pull {
  uint64_t receive_id;
  uint64_t size;
  uint64_t way;  // The best Pipeline::Way that the receiver can take.
  uint64_t ipc_buffer_id;
  uint64_t piece_size;  // The largest piece that it can take in chunks.
};

struct Staged {
  Part part;
  uint64_t position;  // In the IPC buffer.
};

inline Header envelope_header(PacketKind kind, const Envelope& envelope, size_t size,
                              Urgency urgency = Urgency::kNone) {
  const uint64_t source = static_cast<uint32_t>(envelope.source);
  return {envelope.context, source << 32 | static_cast<uint32_t>(envelope.tag),
          static_cast<uint32_t>(size), kind, urgency};
}

// The header of a kRts, kPipelineRts or kSynchronous packet.
inline Header announcement_header(PacketKind kind, const Envelope& envelope, Spooling spooling) {
  return envelope_header(kind, envelope, static_cast<size_t>(spooling), Urgency::kIfReceiving);
}

inline Envelope envelope_of(const Header& header) {
  return {header.subject, static_cast<int>(header.detail >> 32), static_cast<int>(header.detail)};
}

// For a message whose sender says that it is lost.
inline Failure unread_gpu_of(Peer sender) {
  return {"rank " + std::to_string(sender) + " could not read its GPU"};
}

[[noreturn]] inline void reject_packet(Peer from) {
  fatal("a malformed packet arrived from rank %d", from);
}

// Lengths and ids from a peer are checked before they steer a copy.
inline void require_well_formed(bool condition, Peer from) {
  if (!condition) [[unlikely]]
    reject_packet(from);
}

template <class T>
T decode(Peer from, Bytes payload) {
  require_well_formed(payload.size() == sizeof(T), from);
  T value;
  std::memcpy(&value, payload.data(), sizeof value);
  return value;
}

template <class T>
Bytes encode(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

}  // namespace pinion::transport
