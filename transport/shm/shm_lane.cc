#include "transport/shm/shm_lane.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>

#include "base/log.h"
#include "base/newer_linux.h"
#include "base/tools_present.h"

namespace pinion::transport::shm {
namespace {

// Half of the smallest ring. Larger ones gain little.
constexpr size_t kFragmentSize = 16 * kKiB;
static_assert(kFragmentSize <= Board::kSlotSize);
// Smaller packets cost more than their overlap gains.
constexpr size_t kOverlapSize = 4 * kKiB;
// Above the eager limit a handshake costs little beside the copy, and spares an unexpected message
// a third copy. The limit is lower where the sender's and the receiver's copies would seldom
// overlap.
size_t eager_limit(const Segment& segment, bool crowded) {
  return crowded || segment.shape().bytes < 2 * kMostEagerBytes ? 32 * kKiB : kMostEagerBytes;
}
// How long a receiver waits for the sender to `attend`. The RTS of a nonblocking send can arrive
// before its sender has reached the MPI_Wait that follows.
constexpr std::chrono::nanoseconds kPatience{1000};
// So that one busy ring does not starve the others.
constexpr int kPacketsAtOnce = 64;

int place_of(const std::vector<Neighbour>& ranks, Peer peer) {
  const auto is_peer = [&](const Neighbour& neighbour) { return neighbour.peer == peer; };
  return std::find_if(ranks.begin(), ranks.end(), is_peer) - ranks.begin();
}

bool take_ticket(std::atomic<uint64_t>& open_ticket, uint64_t ticket) {
  return open_ticket.compare_exchange_strong(ticket, 0);
}

// Uses pidfd_open where it can, since kill succeeds on a process that has ended until its launcher
// reaps it. Valgrind before 3.20 warns about pidfd_open.
bool has_ended(pid_t pid) {
  if (pid == 0) return false;
  const Descriptor process(under_valgrind() ? -1 : syscall(SYS_pidfd_open, pid, 0));
  pollfd exit{process.get(), POLLIN, 0};
  return process ? ::poll(&exit, 1, 0) > 0 : kill(pid, 0) != 0 && errno == ESRCH;
}

// One call makes the pages of a long receive's buffer in less time than their faults would take,
// and keeps that time out of the copies that a ReadPolicy compares. It needs Linux 5.14.
void populate_if_new(Range buffer) {
  if (buffer.size() < 2 * kMiB || under_valgrind()) return;
  const size_t page = page_size();
  unsigned char resident = 1;
  mincore(pointer_to(round_down(buffer.begin + buffer.size() / 2, page)), page, &resident);
  if ((resident & 1) != 0) return;
  const Range pages = buffer.rounded_out(page);
  syscall(SYS_madvise, pages.begin, pages.size(), MADV_POPULATE_WRITE);
}

std::optional<Attended> await_attendance(const RingReader& ring, uint64_t send_id) {
  const auto look = [&]() -> std::optional<Attended> {
    const Attended sender = ring.attended(send_id).load(std::memory_order_relaxed);
    return sender.send_id == static_cast<uint32_t>(send_id) ? std::optional(sender) : std::nullopt;
  };
  std::optional<Attended> sender = look();
  if (!sender) {
    const Clock::time_point deadline = Clock::now() + kPatience;
    while (!sender && Clock::now() < deadline) sender = look();
  }
  return sender;
}

}  // namespace

ShmLane::ShmLane(Segment segment, const std::vector<Neighbour>& ranks, Peer self, bool crowded)
    : NodeLane({Reach::kNode, kFragmentSize, eager_limit(segment, crowded), counters.bytes_sent_shm,
                kOverlapSize}),
      segment_(std::move(segment)),
      own_index_(place_of(ranks, self)),
      senders_(segment_.sender_list(own_index_)),
      board_(segment_.board(own_index_)),
      heaps_(segment_, own_index_),
      by_peer_(ranks.back().peer + 1) {
  mapped = &heaps_;
  is_crowded = crowded;
  pairs_.reserve(ranks.size());
  for (const Neighbour& neighbour : ranks) {
    const int index = pairs_.size();
    const RingWriter out(segment_.ring(own_index_, index), segment_.shape());
    const RingReader in(segment_.ring(index, own_index_), segment_.shape());
    pairs_.push_back({out, in, Shuttles(out, in, own_index_ < index),
                      Waker(segment_.presence(index)), neighbour});
    by_peer_[neighbour.peer] = &pairs_.back();
    heaps_.add(neighbour.peer, index, out, in, neighbour.pid != 0);
  }
}

inline void ShmLane::commit(Pair& with, const Header& header, size_t size, Place place) {
  with.out.commit(header, size, place);
  if (!with.listed) [[unlikely]]
    join_senders_of(with);
  with.waker.on_sent(with.out, header.urgency);
}

bool ShmLane::send(Peer to, const Header& header, const Buffer& payload, size_t position,
                   size_t size) {
  Pair& with = pair(to);
  std::byte* room = with.out.reserve(size);
  if (room == nullptr || with.ended) return false;
  Place place;
  if (size <= sizeof(Cell::payload)) {
    payload.pack(position, size, room);
  } else {
    place = store(with, payload, position, size, room);
  }
  commit(with, header, size, place);
  return true;
}

Place ShmLane::store(Pair& with, const Buffer& payload, size_t position, size_t size,
                     std::byte* in_ring) {
  const auto slot = with.shuttles.find(size);
  std::byte* const shuttle = slot ? with.shuttles.start_of(*slot) : nullptr;
  if (size < StorePolicy::kLeastSize) {
    payload.pack(position, size, slot ? shuttle : in_ring);
    if (!slot) return {};
  } else {
    with.out.fill();
    if (!with.stores.pack(payload, position, size, in_ring, shuttle)) return {};
  }
  with.shuttles.give_away(*slot, size);
  return {Place::kShuttle, *slot};
}

bool ShmLane::send_shared(Peer to, const Header& header, const Buffer& payload, size_t position,
                          size_t size, uint64_t multicast) {
  Pair& with = pair(to);
  if (size >= StorePolicy::kLeastSize && !with.ended && with.out.reserve(size)) {
    if (const auto slot = board_.post({multicast, position, size}, payload, with.out)) {
      commit(with, header, size, {Place::kBoard, *slot});
      return true;
    }
  }
  return send(to, header, payload, position, size);
}

inline bool ShmLane::deliver(Pair& with, const Cell& cell, Sink& sink) {
  Bytes payload = with.in.payload(cell);
  const auto [kind, slot] = cell.place();
  if (kind == Place::kBoard) {
    payload = {segment_.board(index_of(with)) + slot * Board::kSlotSize, cell.size};
  } else if (kind == Place::kShuttle) {
    payload = {with.shuttles.start_of(slot), cell.size};
  } else if (cell.size >= StorePolicy::kLeastSize) {
    with.in.fill();
  }
  const bool enough = sink.on_packet(with.neighbour.peer, cell.header, payload);
  if (kind == Place::kShuttle) with.shuttles.keep(slot, cell.size);
  return enough;
}

void ShmLane::join_senders_of(Pair& pair) {
  const SenderList sender_list = segment_.sender_list(index_of(pair));
  sender_list.listed[own_index_].store(1, std::memory_order_relaxed);
  sender_list.count.fetch_add(1, std::memory_order_release);
  pair.listed = true;
  if (!pair.heard) in_use_.push_back(&pair);
}

void ShmLane::poll_new_senders() {
  senders_seen_ = senders_.count.load(std::memory_order_acquire);
  for (size_t i = 0; i < pairs_.size(); ++i) {
    if (pairs_[i].heard || senders_.listed[i].load(std::memory_order_relaxed) == 0) continue;
    pairs_[i].heard = true;
    polled_.push_back(&pairs_[i]);
    if (!pairs_[i].listed) in_use_.push_back(&pairs_[i]);
  }
}

bool ShmLane::poll(Sink& sink) {
  if (senders_.count.load(std::memory_order_relaxed) != senders_seen_) [[unlikely]]
    poll_new_senders();
  bool happened = false;
  for (Pair* with : polled_) {
    for (int taken = 0; taken < kPacketsAtOnce; ++taken) {
      const Cell* cell = with->in.peek();
      if (cell == nullptr) {
        with->burst = false;
        break;
      }
      happened = true;
      // A reader that has fallen behind fetches later cells early. One that has not would only take
      // them from under the writer.
      if (std::exchange(with->burst, true)) with->in.prefetch();
      const bool enough = deliver(*with, *cell, sink);
      with->in.consume(*cell);
      if (enough) break;
    }
  }
  if (!unreported_.empty()) [[unlikely]]
    report_ended(sink);
  return happened;
}

void ShmLane::note_backlog(Peer to, bool waiting) { pair(to).out.set_backlog(waiting); }

void ShmLane::wake_peers(Clock::time_point now) {
  for (Pair* with : in_use_) {
    if (!with->ended) with->waker.look(with->out, with->in, now);
  }
}

bool ShmLane::has_neighbour_on(int core) const {
  for (int index = 0; index < std::ssize(pairs_); ++index) {
    const int seen = segment_.presence(index).core.load(std::memory_order_relaxed) - 1;
    if (index != own_index_ && seen == core) return true;
  }
  return false;
}

void ShmLane::check(Peer peer) {
  for (Pair& with : pairs_) {
    if (with.ended || (peer != kAnyPeer && peer != with.neighbour.peer)) continue;
    with.ended = has_ended(with.neighbour.pid);
    if (with.ended) unreported_.push_back(&with);
  }
}

void ShmLane::report_ended(Sink& sink) {
  std::erase_if(unreported_, [&](const Pair* with) {
    if (with->heard && with->in.peek() != nullptr) return false;
    sink.on_lost(with->neighbour.peer,
                 {"its process " + std::to_string(with->neighbour.pid) + " has ended"},
                 with->listed);
    return true;
  });
}

Exposure ShmLane::expose(Range memory, cache::Access access) {
  if (access == cache::kLocalWrite) populate_if_new(memory);
  return cross_memory_allowed_ ? Exposure{{memory.begin}} : Exposure{};
}

Lane::Read ShmLane::read(Peer from, RemoteMemory source, const Exposure& target, size_t offset,
                         size_t size, uint64_t) {
  const uintptr_t start = target.memory.address + offset;
  const Clock::time_point begun = Clock::now();
  if (!copy(process_vm_readv, from, {start, start + size}, source.address + offset)) {
    return Read::kRefused;
  }
  pair(from).reads.note_read(size, Clock::now() - begun, pair(from).offered);
  return Read::kDone;
}

void ShmLane::attend(Peer to, uint64_t send_id, Range source) {
  const Pair& with = pair(to);
  std::atomic<Attended>& shown = with.out.attended(send_id);
  const auto id = static_cast<uint32_t>(send_id);
  if (is_crowded || shown.load(std::memory_order_relaxed).send_id == id) return;
  const bool unchanged = !source.empty() && changes_.seems_unchanged(source);
  shown.store({id, with.stores.break_even(unchanged), unchanged}, std::memory_order_relaxed);
}

bool ShmLane::prefers_packets(Peer from, uint64_t send_id, size_t size) {
  if (is_crowded) return false;
  Pair& with = pair(from);
  const std::optional<Attended> sender = await_attendance(with.in, send_id);
  if (sender) return with.reads.prefers_pipeline(size, sender->unchanged, sender->break_even);
  with.reads.ignore_reads();
  return false;
}

bool ShmLane::is_attended(Peer from, uint64_t send_id) {
  return !is_crowded && await_attendance(pair(from).in, send_id);
}

bool ShmLane::write(Peer to, Range source, RemoteMemory target) {
  return copy(process_vm_writev, to, source, target.address);
}

// No offer under Valgrind, which does not see what another process writes here, and would report
// those bytes as undefined.
uint64_t ShmLane::offer(Peer to) {
  if (under_valgrind()) return 0;
  pair(to).offered = true;
  pair(to).in.ticket().store(++last_ticket_, std::memory_order_release);
  return last_ticket_;
}

bool ShmLane::retract(Peer to, uint64_t ticket) {
  pair(to).offered = false;
  return take_ticket(pair(to).in.ticket(), ticket);
}

// No claim under Valgrind, which would report the padding of structs that process_vm_writev sends.
bool ShmLane::claim(Peer from, uint64_t ticket) {
  return !under_valgrind() && take_ticket(pair(from).out.ticket(), ticket);
}

bool ShmLane::copy(CrossMemoryCall call, Peer peer, Range local, uintptr_t remote) {
  if (pair(peer).neighbour.pid == 0) return local.empty();
  const Showing busy(segment_.presence(own_index_).copying);
  while (cross_memory_allowed_ && !local.empty()) {  // One call moves less than 2 GiB.
    const iovec here{pointer_to(local.begin), local.size()};
    const iovec there{pointer_to(remote), local.size()};
    const ssize_t moved = call(pair(peer).neighbour.pid, &here, 1, &there, 1, 0);
    if (moved <= 0) {
      // Two errors leave cross-memory calls on. EFAULT concerns only this buffer, since the kernel
      // cannot pin every kind of memory, and ESRCH only this peer.
      cross_memory_allowed_ = errno == EFAULT || errno == ESRCH;
      log(LogLevel::kDebug, "copying twice, because a cross-memory call failed: %s",
          std::strerror(errno));
      return false;
    }
    local.begin += moved;
    remote += moved;
  }
  return local.empty();
}

}  // namespace pinion::transport::shm
