#include "cache/heap/area.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <algorithm>

#include "base/loader/next.h"
#include "base/newer_linux.h"
#include "hooks/releases.h"

namespace pinion::cache::heap {
namespace {

constexpr int kReadWrite = PROT_READ | PROT_WRITE;
constexpr long kPrivate = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

// Without MAP_FIXED, it fails if the place is taken.
bool map_at(Range pages, long flags, long file, off_t offset) {
  const long start =
      syscall(SYS_mmap, pages.begin, pages.size(), long{kReadWrite}, flags, file, offset);
  if (start != -1 && static_cast<uintptr_t>(start) != pages.begin) {
    raw_unmap(Range::of(pointer_to(start), pages.size()));
  }
  return static_cast<uintptr_t>(start) == pages.begin;
}

// Tells every registration cache that these addresses will have other pages. The native MPI's has
// patched glibc's madvise, which on shared memory drops no contents.
void announce_release(Range pages) {
  static constinit Next<int(void*, size_t, int)> next_madvise("madvise");
  hooks::announce(pages, hooks::Release::Kind::kDiscard);
  next_madvise.get()(pointer_to(pages.begin), pages.size(), MADV_DONTNEED);
}

}  // namespace

bool has_address_space_limit() {
  rlimit limit{};
  return getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
}

bool Area::map(Range pages, int flags) const {
  if (!map_at(pages, flags, file_.descriptor(), offset_of(pages.begin))) return false;
  if (file_.huge_pages == HugePages::kAlways) {
    syscall(SYS_madvise, pages.begin, pages.size(), MADV_HUGEPAGE);
  }
  return true;
}

// The calls on the file are raw ones, since glibc's would make `free` and `fork` cancellation
// points.
bool Area::punch(Range range) const {
  return syscall(SYS_fallocate, long{file_.descriptor()},
                 long{FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE}, offset_of(range.begin),
                 range.size()) == 0;
}

Range Area::grow(size_t size) {
  constexpr size_t kStep = 8 * kMiB;
  const uintptr_t end = end_.load(kRelaxed);
  const Range added{end, end + round_up(size, kStep)};
  if (!room_.contains(added) || std::cmp_greater(offset_of(added.end), file_.size) ||
      has_address_space_limit()) {
    return {};
  }
  const size_t table_size = round_up((added.end - room_.begin) >> page_shift_, page_);
  if (table_size > table_size_) {
    const Range more{table_ + table_size_, table_ + table_size};
    if (!map_at(more, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) return {};
    table_size_ = table_size;
  }
  if (!map(added, MAP_SHARED)) return {};
  end_.store(added.end, std::memory_order_release);
  return added;
}

bool Area::has_none_of(uint8_t bits, Range range) const {
  if (is_unchanged_.load(kRelaxed)) return true;
  for (uintptr_t at = round_down(range.begin, page_); at < range.end; at += page_) {
    if ((state_of(at).load(kRelaxed) & bits) != 0) return false;
  }
  return true;
}

// Even a read gives shared memory a page. From Linux 5.14 on, one call does that for many, and in
// less time than their faults would take.
void Area::populate(Range range) {
  constexpr size_t kLeastForCall = 64 * kKiB;
  bool has_called = false;
  for (uintptr_t at = range.begin; at < range.end; at = round_down(at, page_) + page_) {
    std::atomic<uint8_t>& state = state_of(at);
    if ((state.load(kRelaxed) & kPopulated) != 0) [[likely]]
      continue;
    if (range.end - at >= kLeastForCall && !std::exchange(has_called, true)) {
      const Range rest = Range{at, range.end}.rounded_out(page_);
      syscall(SYS_madvise, rest.begin, rest.size(), MADV_POPULATE_WRITE);
    }
    (void)*reinterpret_cast<const volatile char*>(at);
    state.fetch_or(kPopulated, kRelaxed);
  }
}

void Area::change_states(Range pages, uint8_t cleared, uint8_t set) {
  if (set != 0) is_unchanged_.store(false, kRelaxed);
  for (uintptr_t at = pages.begin; at < pages.end; at += page_) {
    std::atomic<uint8_t>& state = state_of(at);
    const uint8_t before = state.load(kRelaxed);
    const uint8_t after = (before & ~cleared) | set;
    if (after != before) state.store(after, kRelaxed);
  }
}

void Area::note_protection(Range pages, int protection) {
  change_states(pages, kProtection, (protection ^ kReadWrite) & kProtection);
}

void Area::note_replaced(Range pages) {
  change_states(pages, 0, kReplaced);
  punch(pages);
}

void Area::note_advice(Range pages, int advice) {
  if (advice == MADV_DONTFORK) change_states(pages, 0, kNotForked);
  if (advice == MADV_DOFORK) change_states(pages, kNotForked, 0);
  if (advice == MADV_DONTDUMP) change_states(pages, 0, kNotDumped);
  if (advice == MADV_DODUMP) change_states(pages, kNotDumped, 0);
}

void Area::zero(Range pages) {
  change_states(pages, kPopulated, 0);
  if (punch(pages)) return;
  for_each_stretch(
      pages, [](Range some, int) { syscall(SYS_madvise, some.begin, some.size(), MADV_REMOVE); });
}

// A new mapping ends the former blocks' protections, locks and advice. Under mlockall it also makes
// pages, so it comes first. A NUMA policy belongs to the file, and has to be ended by itself.
Range Area::reset(Range range) {
  constexpr long kDefaultPolicy = 0;
  const Range pages{round_up(range.begin, page_), round_down(range.end, page_)};
  if (pages.empty()) return is_reusable(range) && punch(range) ? range : Range{};
  announce_release(pages);
  if (!map(pages, MAP_SHARED | MAP_FIXED) || !punch(range)) {
    zero(pages);
    return {};
  }
  syscall(SYS_mbind, pages.begin, pages.size(), kDefaultPolicy, nullptr, 0L, 0L);
  change_states(pages, UINT8_MAX, 0);
  return is_reusable(range) ? range : pages;
}

template <class Visit>
void Area::for_each_stretch(Range pages, Visit visit) const {
  const auto kind_at = [this](uintptr_t at) { return state_of(at).load(kRelaxed) & kChanged; };
  for (uintptr_t begin = pages.begin, end = 0; begin < pages.end; begin = end) {
    const int kind = kind_at(begin);
    for (end = begin + page_; end < pages.end && kind_at(end) == kind;) end += page_;
    if ((kind & kReplaced) == 0) visit(Range{begin, end}, kind);
  }
}

// Into zeroed memory. It skips the pages that were never touched, and ignores protections.
bool Area::read(Range pages, std::byte* to) const {
  const int file = file_.descriptor();
  const off_t first = offset_of(pages.begin);
  const off_t last = offset_of(pages.end);
  for (off_t at = first; (at = lseek(file, at, SEEK_DATA)) >= 0 && at < last;) {
    const off_t end = std::min(lseek(file, at, SEEK_HOLE), last);
    if (end < 0) return false;
    while (at < end) {
      const ssize_t size = syscall(SYS_pread64, long{file}, to + (at - first), end - at, at);
      if (size <= 0 && errno != EINTR) return false;
      at += std::max<ssize_t>(size, 0);
    }
  }
  return true;
}

std::byte* Area::copy(Range pages) const {
  const long start = syscall(SYS_mmap, nullptr, pages.size(), long{kReadWrite}, kPrivate, -1L, 0L);
  if (start == -1) return nullptr;
  std::byte* const copy = pointer_to(start);
  if (file_.descriptor() < 0) {
    for_each_stretch(pages, [&](Range some, int state) {
      if (((state ^ kReadWrite) & PROT_READ) == 0) return;
      std::memcpy(copy + (some.begin - pages.begin), pointer_to(some.begin), some.size());
    });
  } else if (!read(pages, copy)) {
    raw_unmap(Range::of(copy, pages.size()));
    return nullptr;
  }
  return copy;
}

void Area::install_copy(Range pages, std::byte* copy, bool in_child) {
  for_each_stretch(pages, [&](Range some, int state) {
    if (in_child && (state & kNotForked) != 0) return;
    if (copy == nullptr ||
        syscall(SYS_mremap, copy + (some.begin - pages.begin), some.size(), some.size(),
                long{MREMAP_MAYMOVE | MREMAP_FIXED}, some.begin) == -1) {
      if (file_.descriptor() >= 0 && map_at(some, kPrivate | MAP_FIXED, -1, 0))
        read(some, pointer_to(some.begin));
    }
    const long protection = (state & kProtection) ^ kReadWrite;
    if (protection != kReadWrite) syscall(SYS_mprotect, some.begin, some.size(), protection);
    if ((state & kNotForked) != 0) syscall(SYS_madvise, some.begin, some.size(), MADV_DONTFORK);
    if ((state & kNotDumped) != 0) syscall(SYS_madvise, some.begin, some.size(), MADV_DONTDUMP);
  });
}

void Area::make_private(Range pages) {
  for_each_stretch(pages, [this](Range some, int) {
    std::byte* const contents = copy(some);
    announce_release(some);
    install_copy(some, contents, false);
    change_states(some, 0, kReplaced);
    punch(some);
  });
}

}  // namespace pinion::cache::heap
