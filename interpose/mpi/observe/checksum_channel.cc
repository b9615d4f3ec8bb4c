#include "interpose/mpi/observe/checksum_channel.h"

#include <cinttypes>

#include "interpose/mpi/runtime/waiting.h"

namespace pinion::mpi::PINION_ABI {
namespace {

void report_changed_payload(const check::Channel& channel,
                            const check::DigestBook::Arrival& arrival) {
  check::report(check::Fault::kPayloadChanged,
                {{"begun by", arrival.begun}, {"completed by", arrival.completed}},
                "the %" PRIu64 " bytes from source %d with tag %d differ from what was sent",
                arrival.digest.size, channel.source, channel.tag);
}

// A failure ends a request too.
bool letter_is_through(RequestHandle& request, Status* status) {
  int done = 0;
  return host.run<Call::Test>(&request, &done, status) != kSuccess || done != 0;
}

}  // namespace

DigestPost::DigestPost(std::vector<bool> checking)
    : checking_(std::move(checking)), book_(report_changed_payload) {
  listen();
}

std::optional<DigestPost::Way> DigestPost::way_of(const MessageArguments& message,
                                                  bool receiving) const {
  static_assert(check::Channel::kAny == transport::Envelope::kAny);
  if (over_) return std::nullopt;
  const std::lock_guard guard(runtime->lock);
  const Communicator* communicator = runtime->communicators.find(message.comm);
  if (communicator == nullptr) return std::nullopt;
  const auto address = receiving ? communicator->from(message.rank, message.tag)
                                 : communicator->to(message.rank, message.tag);
  if (!address || (address->peer != transport::kAnyPeer && !checking_[address->peer])) {
    return std::nullopt;
  }
  const auto [context, source, tag] = address->envelope;
  return Way{{context, source, tag}, address->peer, communicator->carried};
}

void DigestPost::announce(const Way& way, const std::optional<check::Digest>& digest) {
  using enum check::Notice::Kind;
  if (over_) return;
  const auto kind = !digest ? kUnknown : host.is_thread_multiple() ? kUnordered : kInOrder;
  std::list<Letter> letter{{{way.channel, digest.value_or(check::Digest{}), kind}}};
  if (host.run<Call::Isend>(&letter.front().notice, int{sizeof(check::Notice)}, host.byte, way.peer,
                            kTag, runtime->private_comm, &letter.front().request) != kSuccess) {
    fatal("the host MPI refused the checksum of a message");
  }
  {
    const std::lock_guard guard(mutex_);
    outgoing_.splice(outgoing_.end(), letter);
    addressees_.insert(way.peer);
  }
  reap();
}

// True if no letter is on its way.
bool DigestPost::reap() {
  std::unique_lock guard(mutex_);
  while (!outgoing_.empty()) {
    std::list<Letter> first;
    first.splice(first.end(), outgoing_, outgoing_.begin());
    guard.unlock();
    const bool through = letter_is_through(first.front().request, status_ignore());
    guard.lock();
    if (through) continue;
    outgoing_.splice(outgoing_.begin(), first);
    return false;
  }
  return true;
}

void DigestPost::open(const Way& way) {
  const std::lock_guard guard(mutex_);
  book_.open(way.channel);
}

void DigestPost::close(const Way& way) {
  const std::lock_guard guard(mutex_);
  book_.close(way.channel);
}

void DigestPost::close(const Way& way, const Status& status,
                       const check::DigestBook::Arrival& arrival) {
  const std::lock_guard guard(mutex_);
  if (over_) return;
  book_.add(way.channel, {way.channel.context, status.source, status.tag}, arrival);
}

void DigestPost::listen() {
  if (host.run<Call::Irecv>(&incoming_.notice, int{sizeof(check::Notice)}, host.byte, kAnySource,
                            kTag, runtime->private_comm, &incoming_.request) != kSuccess) {
    fatal("the host MPI refused to receive checksums");
  }
}

void DigestPost::collect() {
  if (over_ || collecting_.exchange(true)) return;
  for (Status status{}; letter_is_through(incoming_.request, &status); status = {}) {
    if (status.size() == sizeof(check::Notice)) {
      const std::lock_guard guard(mutex_);
      book_.add(incoming_.notice);
    }
    listen();
  }
  collecting_ = false;
}

// An empty letter that is matched has all earlier ones before it.
void DigestPost::flush() {
  for (const transport::Peer peer : addressees_) {
    Letter& last = outgoing_.emplace_back();
    if (host.run<Call::Issend>(&last.notice, 0, host.byte, peer, kTag, runtime->private_comm,
                               &last.request) != kSuccess) {
      outgoing_.pop_back();
    }
  }
  wait_until([this] {
    collect();
    return reap();
  });
}

void DigestPost::conclude() {
  collect();
  over_ = true;
  host.run<Call::Cancel>(&incoming_.request);
  host.run<Call::Wait>(&incoming_.request, status_ignore());
  book_.conclude();
}

}  // namespace pinion::mpi::PINION_ABI
