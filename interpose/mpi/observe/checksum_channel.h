// Under PINION_CHECK: gets the checksum of each message to its receiver, and each collective call
// to the next rank, through the native MPI on Pinion's private communicator. Messages stay as they
// are, nobody waits for a checksum before MPI_Finalize, and a rank that does not check gets none.
// Thread-safe.
#pragma once

#include <list>
#include <mutex>
#include <optional>
#include <set>

#include "check/checksum_matcher.h"
#include "check/collective_call.h"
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

  // This rank's place among the members of a communicator that check.
  struct Ring {
    uint64_t context;
    int rank;
    int previous;
    int next;
    transport::Peer next_peer;
  };
  // Nothing if the members are not known.
  std::optional<Ring> ring_of(Comm comm) const;
  void send_collective(const Ring& ring, const check::CollectiveCall& call);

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

  struct CollectiveNotice {
    check::CollectiveCall call;
    int64_t rank;
  };
  static_assert(sizeof(CollectiveNotice) > sizeof(check::Notice), "a note's size tells its kind");

  struct Note {
    std::array<std::byte, sizeof(CollectiveNotice)> bytes{};
    RequestHandle request{};
  };

  void send(transport::Peer to, std::span<const std::byte> bytes);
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
