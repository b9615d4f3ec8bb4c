// Under PINION_CHECK: one buffer of one operation, from before its start until its end. If the end
// cannot be known, it is destroyed without `conclude` and is not judged.
//
// Device memory is read only by the driver's copies.
#pragma once

#include "check/lent_buffer.h"
#include "interpose/mpi/observe/checksum_channel.h"

namespace pinion::mpi::PINION_ABI {

// What a persistent request must remember, since its communicator and datatype may go.
struct BufferCheck {
  BufferUse use;
  std::optional<ChecksumChannel::Link> link;
  std::shared_ptr<const check::Signature> signature{};  // Of a message with a link.
  bool steady = true;      // If MPI reads it, it must stay as it is until the end.
  bool lent = true;        // It is known to be MPI's until the end.
  bool matched = false;    // By a probe, which has opened its link.
  bool has_status = true;  // It will be known which message came, and how long that is.
};

class CheckedBuffer {
 public:
  CheckedBuffer(const BufferCheck& plan, const check::Site& site, bool blocking, bool nested);

  // `status` is needed only if `wants_status`. Does not call the native MPI.
  void conclude(const char* call, const Status* status);

  // Of a send whose receiver has been told of it.
  std::optional<ChecksumChannel::Link> sent_link() const { return reads_ ? link_ : std::nullopt; }
  bool wants_status() const { return link_ && !reads_; }

 private:
  bool is_accessible(const check::Footprint& footprint, const char* later_call) const;
  std::optional<check::Checksum> checksum_of(size_t size) const;

  const Buffer buffer_;
  const bool reads_;
  const bool steady_;
  const std::optional<ChecksumChannel::Link> link_;
  const std::shared_ptr<const check::Signature> signature_;
  const check::Site site_;
  cache::MemoryType memory_;
  bool usable_;  // Its bytes are known, and can be read.
  std::optional<check::Checksum> sent_;
  std::optional<check::LentBuffer> loan_;
};

using CheckedBuffers = std::list<CheckedBuffer>;

}  // namespace pinion::mpi::PINION_ABI
