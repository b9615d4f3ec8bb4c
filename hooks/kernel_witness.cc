#include "hooks/kernel_witness.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <array>

#include "base/spin_lock.h"
#include "base/tools_present.h"
#include "hooks/mappings.h"
#include "hooks/releases.h"

namespace pinion::hooks {
namespace {

std::atomic<int> event_fd{-1};
// The writing end of a pipe. A child that inherits `event_fd` inherits this too, which shows in
// `a_child_has_the_descriptor`.
std::atomic<int> companion_fd{-1};
std::atomic<pid_t> watched_process{0};

// The watches last as long as any copy of the descriptor does. With a copy left in a forked child
// and no reader, the parent's munmap would sleep for good.
void close_events() {
  const Descriptor companion(companion_fd.exchange(-1));
  const Descriptor events(event_fd.exchange(-1));
}

int open_userfaultfd() {
  constexpr int kFlags = O_CLOEXEC | O_NONBLOCK;
  constexpr int kUserModeOnly = 1;  // Needs no privilege; unknown before Linux 5.11.
  const long fd = syscall(SYS_userfaultfd, kFlags | kUserModeOnly);
  return static_cast<int>(fd < 0 && errno == EINVAL ? syscall(SYS_userfaultfd, kFlags) : fd);
}

// The kernel refuses UFFDIO_WRITEPROTECT with EAGAIN from the start of a release until its event is
// read.
bool release_in_flight() {
  uffdio_writeprotect nothing{};
  return ioctl(event_fd, UFFDIO_WRITEPROTECT, &nothing) != 0 && errno == EAGAIN;
}

Release release_of(const uffd_msg& event) {
  if (event.event == UFFD_EVENT_REMAP) {
    const auto& remap = event.arg.remap;
    return {{remap.from, remap.from + remap.len}, Release::Kind::kUnmap, Release::Witness::kKernel};
  }
  const auto kind =
      event.event == UFFD_EVENT_UNMAP ? Release::Kind::kUnmap : Release::Kind::kDiscard;
  return {{event.arg.remove.start, event.arg.remove.end}, kind, Release::Witness::kKernel};
}

// Before Linux 5.15 the kernel has a flag in place of a count of the releases in flight, so the end
// of one hides the others. Some distributions have the fix, so this tries it: an mremap is two
// releases that begin together. Call it before the reader thread starts.
bool counts_releases_in_flight(KernelWitness& witness) {
  const size_t size = page_size();
  std::byte* const pages = raw_map(2 * size);
  if (pages == nullptr) return false;
  const bool is_watched = witness.watch(Range::of(pages, size));  // The later proof reports that.
  std::atomic<bool> done{false};
  const Thread mover("pinion-proof", [&] {
    syscall(SYS_mremap, pages, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, pages + size);
    raw_unmap(Range::of(pages + size, size));
    done = true;
  });
  bool counts = mover.started();
  while (mover.started() && !done) {
    pollfd source{event_fd, POLLIN, 0};
    const timespec pause = as_timespec(std::chrono::microseconds(50));
    if (ppoll(&source, 1, &pause, nullptr) <= 0) continue;
    counts = counts && release_in_flight();
    uffd_msg event{};
    counts = read(source.fd, &event, sizeof event) == sizeof event && counts;
  }
  return counts || !is_watched;
}

}  // namespace

Result<std::unique_ptr<KernelWitness>> KernelWitness::start() {
  // Valgrind 3.19 refuses the system call, with five lines on stderr.
  if (under_valgrind()) return Failure{"not under Valgrind, which does not know the call"};
  Descriptor stop(eventfd(0, EFD_CLOEXEC));
  if (!stop) return Failure::from_errno("eventfd");
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return Failure::from_errno("pipe");
  Descriptor copies(ends[0]);
  Descriptor companion(ends[1]);
  const int events = open_userfaultfd();
  if (events < 0) return Failure::from_errno("userfaultfd");
  std::unique_ptr<KernelWitness> witness(
      new KernelWitness(events, std::move(stop), std::move(copies)));
  companion_fd = companion.get();
  companion.disown();

  uffdio_api api{};
  api.api = UFFD_API;
  api.features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP;
  if (ioctl(events, UFFDIO_API, &api) != 0) return Failure::from_errno("UFFDIO_API");
  if (!counts_releases_in_flight(*witness)) {
    return Failure{"this kernel can hide one release behind another, as before Linux 5.15"};
  }
  witness->reader_.emplace("pinion-witness", [self = witness.get()] { self->read_events(); });
  if (!witness->reader_->started()) return Failure{"cannot start a thread"};
  return witness;
}

KernelWitness::KernelWitness(int events, Descriptor stop, Descriptor copies)
    : stop_(std::move(stop)), copies_(std::move(copies)) {
  watched_process = getpid();
  event_fd = events;
  [[maybe_unused]] static const int once = pthread_atfork(nullptr, nullptr, close_events);
}

KernelWitness::~KernelWitness() {
  if (a_child_has_the_descriptor()) unwatch_all();
  eventfd_write(stop_.get(), 1);
  reader_.reset();
  close_events();
}

// If no child has it, the destructor can skip `unwatch_all`, which walks the page tables twice.
// This misses only a child that another thread makes between this call and the end of the reader
// thread.
bool KernelWitness::a_child_has_the_descriptor() {
  close(companion_fd.exchange(-1));
  pollfd pipe{copies_.get(), POLLIN, 0};
  return poll(&pipe, 1, 0) != 1;  // With no writer left, it reports POLLHUP.
}

bool KernelWitness::watch(Range vma) {
  uffdio_register request{};
  request.range = {vma.begin, vma.size()};
  request.mode = UFFDIO_REGISTER_MODE_WP;
  return ioctl(event_fd, UFFDIO_REGISTER, &request) == 0;
}

bool KernelWitness::unwatch(Range pages) {
  // In a child of _Fork or clone, the descriptor still stands for the parent's memory.
  if (watched_process != getpid()) return false;
  const int saved_errno = errno;
  uffdio_range range{pages.begin, pages.size()};
  const bool done = ioctl(event_fd, UFFDIO_UNREGISTER, &range) == 0;
  errno = saved_errno;
  return done;
}

// Asks the kernel which mappings are watched, since a watch follows its mapping through growth and
// mremap. Other threads may grow or move a mapping meanwhile, so it asks again until none is left.
void KernelWitness::unwatch_all() {
  constexpr int kMostPasses = 16;
  bool found = true;
  for (int pass = 0; found && pass < kMostPasses; ++pass) {
    found = false;
    for (const Range vma : mappings_with_userfaultfd()) {
      // Calls `watch` first, which fails on a mapping of another userfaultfd. Many kernels would
      // let UFFDIO_UNREGISTER end that other watch.
      if (watch(vma) && unwatch(vma)) found = true;
    }
  }
  settle(std::chrono::seconds(1));  // A release that has begun still waits for the reader.
}

bool KernelWitness::settle(Clock::duration patience) const {
  if (release_in_flight()) {
    const Clock::time_point deadline = Clock::now() + patience;
    do {
      if (Clock::now() > deadline) return false;
      sched_yield();
    } while (release_in_flight());
  }
  std::atomic_thread_fence(std::memory_order_seq_cst);
  await_reader();
  return true;
}

void KernelWitness::await_reader() const {
  const uint64_t phase = read_phase_.load();
  spin_until([&] { return phase % 2 == 0 || read_phase_.load() != phase; });
}

void KernelWitness::read_events() {
  std::array<pollfd, 2> sources = {{{event_fd, POLLIN, 0}, {stop_.get(), POLLIN, 0}}};
  std::array<uffd_msg, 16> events{};
  while (sources[1].revents == 0) {
    poll(sources.data(), sources.size(), -1);
    ++read_phase_;  // Before the read, which wakes the releasing thread.
    const ssize_t got = read(sources[0].fd, events.data(), sizeof events);
    for (ssize_t i = 0; i < got / ssize_t{sizeof(uffd_msg)}; ++i) {
      releases.push(release_of(events[i]));
    }
    ++read_phase_;
  }
  close_events();  // Now, because this thread's exit discards its stack, which may be watched.
}

}  // namespace pinion::hooks
