// Under PINION_CHECK: gets the digest of each message to its receiver, through the host MPI on
// Pinion's private communicator. Messages stay as they are, nobody waits for a digest before
// MPI_Finalize, and a rank that does not check gets none. Thread-safe.
#pragma once

#include <list>
#include <mutex>
#include <optional>
#include <set>

#include "check/checksum_matcher.h"
#include "interpose/mpi/observe/buffer_uses.h"

namespace pinion::mpi::PINION_ABI {

class DigestPost {
 public:
  // What a send goes by, or what a receive accepts.
  struct Way {
    check::Channel channel;
    transport::Peer peer;
    bool carried;
  };

  // `checking` is by rank in MPI_COMM_WORLD.
  explicit DigestPost(std::vector<bool> checking);

  // Nothing if the peer does not check, or the members of the communicator are not known.
  std::optional<Way> way_of(const MessageArguments& message, bool receiving) const;

  void announce(const Way& way, const std::optional<check::Digest>& digest);

  // As in DigestBook. They do not call the host.
  void open(const Way& way);
  void close(const Way& way);
  void close(const Way& way, const Status& status, const check::DigestBook::Arrival& arrival);

  // Takes the notices that have come.
  void collect();

  // In MPI_Finalize. Every rank calls the first, then `collect` during a barrier, then the second.
  void flush();
  void conclude();

 private:
  static constexpr int kTag = 3;

  struct Letter {
    check::Notice notice;
    RequestHandle request{};
  };

  void listen();
  bool reap();

  const std::vector<bool> checking_;
  std::atomic<bool> over_{false};
  std::atomic<bool> collecting_{false};  // Covers `incoming_`. Nobody waits for it.
  Letter incoming_;
  std::mutex mutex_;  // Covers the rest. Never held across a call of the host's.
  std::list<Letter> outgoing_;
  std::set<transport::Peer> addressees_;
  check::DigestBook book_;
};

// Null unless this rank checks, from MPI_Init on. Never destroyed.
inline constinit DigestPost* digest_post = nullptr;

}  // namespace pinion::mpi::PINION_ABI
