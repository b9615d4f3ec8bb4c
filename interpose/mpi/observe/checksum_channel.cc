#include "interpose/mpi/observe/checksum_channel.h"

#include <cinttypes>

#include "interpose/mpi/requests/wait.h"

namespace pinion::mpi::PINION_ABI {
namespace {

void report_changed_payload(const check::Channel& channel,
                            const check::ChecksumMatcher::Arrival& arrival) {
  check::report(check::Fault::kPayloadChanged,
                {{"begun by", arrival.begun}, {"completed by", arrival.completed}},
                "the %" PRIu64 " bytes from source %d with tag %d differ from what was sent",
                arrival.checksum.size, channel.source, channel.tag);
}

// A failure ends a request too.
bool has_ended(RequestHandle& request, Status* status) {
  int done = 0;
  return native.run<Call::Test>(&request, &done, status) != kSuccess || done != 0;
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
  std::list<Note> note{{{link.channel, checksum.value_or(check::Checksum{}), kind}}};
  if (native.run<Call::Isend>(&note.front().notice, int{sizeof(check::Notice)}, native.byte,
                              link.peer, kTag, runtime->private_comm.load(),
                              &note.front().request) != kSuccess) {
    fatal("the host MPI refused the checksum of a message");
  }
  {
    const std::lock_guard guard(mutex_);
    outgoing_.splice(outgoing_.end(), note);
    addressees_.insert(link.peer);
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
  if (native.run<Call::Irecv>(&incoming_.notice, int{sizeof(check::Notice)}, native.byte,
                              kAnySource, kTag, runtime->private_comm.load(),
                              &incoming_.request) != kSuccess) {
    fatal("the host MPI refused to receive checksums");
  }
}

void ChecksumChannel::collect() {
  if (over_ || collecting_.exchange(true)) return;
  for (Status status{}; has_ended(incoming_.request, &status); status = {}) {
    if (status.size() == sizeof(check::Notice)) {
      const std::lock_guard guard(mutex_);
      matcher_.add(incoming_.notice);
    }
    listen();
  }
  collecting_ = false;
}

// Messages do not overtake, so once a peer has received an empty note it has all earlier ones.
void ChecksumChannel::flush() {
  for (const transport::Peer peer : addressees_) {
    Note& last = outgoing_.emplace_back();
    if (native.run<Call::Issend>(&last.notice, 0, native.byte, peer, kTag,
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
  native.run<Call::Cancel>(&incoming_.request);
  native.run<Call::Wait>(&incoming_.request, status_ignore());
  matcher_.conclude();
}

}  // namespace pinion::mpi::PINION_ABI
