#include "interpose/mpi/observe/checksum_channel.h"

#include <cinttypes>

#include "interpose/mpi/observe/blocked_calls.h"
#include "interpose/mpi/observe/checked_collectives.h"
#include "interpose/mpi/requests/wait.h"

namespace pinion::mpi::PINION_ABI {
namespace {

void report_changed_payload(const check::Channel& channel,
                            const check::ChecksumMatcher::Arrival& arrival,
                            const check::Checksum* sent) {
  if (sent) {
    check::report(check::Fault::kTypeMismatch, {{"begun by", arrival.begun}},
                  "the %" PRIu64
                  " bytes from source %d with tag %d were sent as %s, and received as %s",
                  sent->size, channel.source, channel.tag, sent->types.describe().c_str(),
                  arrival.checksum.types.describe().c_str());
    return;
  }
  check::report(check::Fault::kPayloadChanged,
                {{"begun by", arrival.begun}, {"completed by", arrival.completed}},
                "the %" PRIu64 " bytes from source %d with tag %d differ from what was sent",
                arrival.checksum.size, channel.source, channel.tag);
}

// The profile must not take the channel's messages for the program's.
template <Call call, class... Arguments>
int run_unprofiled(Arguments... arguments) {
  const bool before = entered_native;
  const int error = native.run<call>(arguments...);
  entered_native = before;
  return error;
}

// A failure ends a request too.
bool has_ended(RequestHandle& request, Status* status) {
  int done = 0;
  return run_unprofiled<Call::Test>(&request, &done, status) != kSuccess || done != 0;
}

}  // namespace

ChecksumChannel::ChecksumChannel(std::vector<bool> checking)
    : checking_(std::move(checking)), matcher_(report_changed_payload) {
  listen();
}

std::optional<ChecksumChannel::Link> ChecksumChannel::link_of(const MessageArguments& message,
                                                              bool receiving) const {
  static_assert(check::Channel::kAny == transport::Envelope::kAny);
  if (over_) return std::nullopt;
  const EngineGuard guard;
  const Communicator* communicator = runtime->communicators->find(message.comm);
  if (communicator == nullptr) return std::nullopt;
  const auto address = receiving ? communicator->from(message.rank, message.tag)
                                 : communicator->to(message.rank, message.tag);
  if (!address || (address->peer != transport::kAnyPeer && !checking_[address->peer])) {
    return std::nullopt;
  }
  const auto [context, source, tag] = address->envelope;
  return Link{{context, source, tag}, address->peer, communicator->lanes == Lanes::kToAll};
}

void ChecksumChannel::send_checksum(const Link& link,
                                    const std::optional<check::Checksum>& checksum) {
  using enum check::Notice::Kind;
  if (over_) return;
  const auto kind = !checksum ? kUnknown : native.is_thread_multiple() ? kUnordered : kInOrder;
  const check::Notice notice{link.channel, checksum.value_or(check::Checksum{}), kind};
  send(link.peer, transport::encode(notice));
}

std::optional<ChecksumChannel::Ring> ChecksumChannel::ring_of(Comm comm) const {
  if (over_) return std::nullopt;
  const EngineGuard guard;
  const Communicator* known = runtime->communicators->find(comm);
  if (known == nullptr) return std::nullopt;
  const int size = known->members.size();
  const auto nearest = [&](int step) {
    int rank = (known->rank + step) % size;
    while (!checking_[known->members[rank]]) rank = (rank + step) % size;
    return rank;
  };
  return Ring{known->context, known->rank, nearest(size - 1), nearest(1),
              known->members[nearest(1)]};
}

void ChecksumChannel::send_collective(const Ring& ring, const check::CollectiveCall& call) {
  send(ring.next_peer, transport::encode(CollectiveNotice{call, ring.rank}));
}

void ChecksumChannel::send(transport::Peer to, std::span<const std::byte> bytes) {
  std::list<Note> note(1);
  std::ranges::copy(bytes, note.front().bytes.begin());
  if (run_unprofiled<Call::Isend>(&note.front().bytes, static_cast<int>(bytes.size()), native.byte,
                                  to, kTag, runtime->private_comm.load(),
                                  &note.front().request) != kSuccess) {
    fatal("the host MPI refused the checksum of a message");
  }
  {
    const std::lock_guard guard(mutex_);
    outgoing_.splice(outgoing_.end(), note);
    addressees_.insert(to);
  }
  reap();
}

// True if no note is on its way.
bool ChecksumChannel::reap() {
  std::unique_lock guard(mutex_);
  while (!outgoing_.empty()) {
    std::list<Note> first;
    first.splice(first.end(), outgoing_, outgoing_.begin());
    guard.unlock();
    const bool through = has_ended(first.front().request, status_ignore());
    guard.lock();
    if (through) continue;
    outgoing_.splice(outgoing_.begin(), first);
    return false;
  }
  return true;
}

void ChecksumChannel::open(const Link& link) {
  const std::lock_guard guard(mutex_);
  matcher_.open(link.channel);
}

void ChecksumChannel::close(const Link& link) {
  const std::lock_guard guard(mutex_);
  matcher_.close(link.channel);
}

void ChecksumChannel::close(const Link& link, const Status& status,
                            const check::ChecksumMatcher::Arrival& arrival) {
  const std::lock_guard guard(mutex_);
  if (over_) return;
  matcher_.add(link.channel, {link.channel.context, status.source, status.tag}, arrival);
}

void ChecksumChannel::listen() {
  if (run_unprofiled<Call::Irecv>(&incoming_.bytes, int{sizeof incoming_.bytes}, native.byte,
                                  kAnySource, kTag, runtime->private_comm.load(),
                                  &incoming_.request) != kSuccess) {
    fatal("the host MPI refused to receive checksums");
  }
}

void ChecksumChannel::collect() {
  if (over_ || collecting_.exchange(true)) return;
  for (Status status{}; has_ended(incoming_.request, &status); status = {}) {
    const transport::Bytes bytes = std::span(incoming_.bytes).first(status.size());
    if (bytes.size() == sizeof(check::Notice)) {
      const std::lock_guard guard(mutex_);
      matcher_.add(transport::decode<check::Notice>(status.source, bytes));
    } else if (!bytes.empty()) {
      const auto notice = transport::decode<CollectiveNotice>(status.source, bytes);
      on_collective_notice(notice.call, notice.rank);
    }
    listen();
  }
  collecting_ = false;
}

// Messages do not overtake, so once a peer has received an empty note it has all earlier ones.
void ChecksumChannel::flush() {
  show_wait_in_finalize();
  for (const transport::Peer peer : addressees_) {
    Note& last = outgoing_.emplace_back();
    if (native.run<Call::Issend>(&last.bytes, 0, native.byte, peer, kTag,
                                 runtime->private_comm.load(), &last.request) != kSuccess) {
      outgoing_.pop_back();
    }
  }
  wait_until([this] {
    collect();
    return reap();
  });
}

void ChecksumChannel::conclude() {
  collect();
  over_ = true;
  stop_watching_for_deadlocks();
  native.run<Call::Cancel>(&incoming_.request);
  native.run<Call::Wait>(&incoming_.request, status_ignore());
  matcher_.conclude();
  report_omitted_collectives();
}

}  // namespace pinion::mpi::PINION_ABI
