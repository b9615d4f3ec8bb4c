// Under PINION_CHECK: gets the checksum of each message to its receiver, through the native MPI on
// Pinion's private communicator. Messages stay as they are, nobody waits for a checksum before
// MPI_Finalize, and a rank that does not check gets none. Thread-safe.
#pragma once

#include <list>
#include <mutex>
#include <optional>
#include <set>

#include "check/checksum_matcher.h"
#include "interpose/mpi/observe/buffer_uses.h"
#include "interpose/mpi/setup/job_checker.h"

namespace pinion::mpi::PINION_ABI {

class ChecksumChannel final : public JobChecker {
 public:
  // What a send goes by, or what a receive accepts.
  struct Link {
    check::Channel channel;
    transport::Peer peer;
    bool carried;
  };

  // `checking` is by rank in MPI_COMM_WORLD.
  explicit ChecksumChannel(std::vector<bool> checking);

  // Nothing if the peer does not check, or the members of the communicator are not known.
  std::optional<Link> link_of(const MessageArguments& message, bool receiving) const;

  void send_checksum(const Link& link, const std::optional<check::Checksum>& checksum);

  // As in ChecksumMatcher. They do not call the native MPI.
  void open(const Link& link);
  void close(const Link& link);
  void close(const Link& link, const Status& status,
             const check::ChecksumMatcher::Arrival& arrival);

  // Takes the notices that have come.
  void collect() override;

  void flush() override;
  void conclude() override;

 private:
  static constexpr int kTag = 3;

  struct Note {
    check::Notice notice;
    RequestHandle request{};
  };

  void listen();
  bool reap();

  const std::vector<bool> checking_;
  std::atomic<bool> over_{false};
  std::atomic<bool> collecting_{false};  // Covers `incoming_`. Nobody waits for it.
  Note incoming_;
  std::mutex mutex_;  // Covers the rest. Never held across a call of the native MPI's.
  std::list<Note> outgoing_;
  std::set<transport::Peer> addressees_;
  check::ChecksumMatcher matcher_;
};

// Null unless this rank checks, from MPI_Init on. Never destroyed.
inline constinit ChecksumChannel* checksum_channel = nullptr;

}  // namespace pinion::mpi::PINION_ABI
