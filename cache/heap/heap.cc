#include "cache/heap/heap.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include <bit>
#include <csignal>
#include <cstdlib>

#include "base/loader/next.h"
#include "base/log.h"

namespace pinion::cache::heap {
namespace {

// Arrays whose sizes are powers of two would compete for the same sets of the caches if they lay
// back to back. So blocks are spaced as glibc's are: large ones by a page, others by less.
constexpr size_t kLeastPaged = 128 * kKiB;
size_t spacing_for(size_t size) { return size >= kLeastPaged ? page_size() : kCacheLine; }
size_t footprint_of(size_t size) { return round_up(size + 1, spacing_for(size)); }

// The start of `size` unused addresses. The kernel places new mappings beside old ones, so those
// will not reach the middle of a wide gap.
uintptr_t find_room(size_t size) {
  const size_t margin = size / 4;
  const long start = syscall(SYS_mmap, nullptr, size + 2 * margin, long{PROT_NONE},
                             long{MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE}, -1L, 0L);
  if (start == -1) return 0;
  raw_unmap(Range::of(pointer_to(start), size + 2 * margin));
  return round_up(start + margin, kGiB);  // A multiple of any huge page's size.
}

Arena::Extent& live_block(Arena& arena, const void* block) {
  Arena::Extent* found = arena.block_around(address_of(block));
  if (found && found->range.begin == address_of(block) && found->usable > 0) return *found;
  log_lines(
      "pinion: the program has passed free or realloc a block that malloc has not given it\n");
  std::abort();
}

// A coroutine may fork from a stack that is a block. Parent and child would both run on it, so it
// becomes private first, which cannot be done while running on it.
void make_own_stack_private(Area& area, Range stack) {
  constexpr size_t kSize = 64 * kKiB;
  static std::pair<Area*, Range> work;  // The arenas' locks cover these.
  static ucontext_t here;
  static ucontext_t aside;
  std::byte* const other_stack = raw_map(kSize);
  if (other_stack == nullptr) return;
  work = {&area, stack};
  getcontext(&aside);
  aside.uc_stack = {other_stack, 0, kSize};
  aside.uc_link = &here;
  sigfillset(&aside.uc_sigmask);
  makecontext(
      &aside, [] { work.first->make_private(work.second); }, 0);
  swapcontext(&here, &aside);
  raw_unmap(Range::of(other_stack, kSize));
}

}  // namespace

// Holds an arena's lock, and then publishes how much of it is idle.
class Heap::Lock {
 public:
  Lock(Heap& heap, Part& part) : heap_(heap), part_(part) { part.lock.lock(); }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock() { unlock(); }

  void unlock() {
    if (!std::exchange(held_, false)) return;
    const size_t idle = part_.arena.idle_bytes();
    const size_t before = part_.idle_bytes.load(kRelaxed);
    part_.idle_bytes.store(idle, kRelaxed);
    if (idle != before) heap_.idle_bytes_.fetch_add(idle - before, kRelaxed);
    part_.lock.unlock();
  }

 private:
  Heap& heap_;
  Part& part_;
  bool held_ = true;
};

Result<Heap*> Heap::create() {
  if (has_address_space_limit()) return Failure{"ulimit -v is set"};
  // Shared memory is charged when it is touched, so a program would get SIGBUS in place of null.
  if (read_short_file("/proc/sys/vm/overcommit_memory").starts_with('2')) {
    return Failure{"vm.overcommit_memory is 2"};
  }
  const size_t memory = sysconf(_SC_PHYS_PAGES) * page_size();
  size_t arena_size = std::clamp(std::bit_ceil(2 * memory), 4 * kGiB, 512 * kGiB);
  uintptr_t base = 0;
  // The last arena's worth is for the tables of pages. Some kernels have few addresses.
  while ((base = find_room((kArenas + 1) * arena_size)) == 0) {
    if ((arena_size /= 2) < kGiB) return Failure{"there is no room in the address space"};
  }
  auto file = HeapFile::create(kArenas * arena_size);
  if (!file) return file.failure();
  return new Heap(std::move(*file), base, arena_size, std::min(memory, arena_size));
}

Heap::Heap(HeapFile file, uintptr_t base, size_t arena_size, size_t largest)
    : file_(std::move(file)),
      base_(base),
      arena_size_(arena_size),
      arena_shift_(std::countr_zero(arena_size)),
      largest_(largest) {
  const uintptr_t tables = base + kArenas * arena_size;
  for (size_t i = 0; i < kArenas; ++i) {
    const size_t offset = i * arena_size;
    parts_[i] = new Part(file_, offset, {base + offset, base + offset + arena_size},
                         tables + offset / kArenas);
  }
}

// Whether a block beyond the machine's memory is granted is for the program's allocator to say.
void* Heap::allocate(size_t size, size_t alignment, bool zeroed) {
  return size < largest_ && alignment < largest_
             ? make_block(size, footprint_of(size), alignment, zeroed)
             : nullptr;
}

void* Heap::allocate_chunk(size_t size, size_t alignment) {
  return size < largest_ && alignment < largest_ ? make_block(0, size, alignment, false) : nullptr;
}

// Under a limit on the size of files, only the first arena may have room.
void* Heap::make_block(size_t size, size_t footprint, size_t alignment, bool zeroed) {
  static constinit std::atomic<unsigned> threads{0};
  static constinit thread_local unsigned thread = 0;
  if (!is_open()) return nullptr;
  if (thread == 0) thread = ++threads;
  Part& part = *parts_[(thread - 1) % kArenas];
  alignment = std::max(alignment, spacing_for(footprint - 1));
  void* block = make_block_in(part, size, footprint, alignment, zeroed);
  return block || &part == parts_[0]
             ? block
             : make_block_in(*parts_[0], size, footprint, alignment, zeroed);
}

void* Heap::make_block_in(Part& part, size_t size, size_t footprint, size_t alignment,
                          bool zeroed) {
  // As with glibc, so large a block from calloc gets new pages: the program may use few of them.
  constexpr size_t kMostToClear = 32 * kMiB;
  Lock lock(*this, part);
  for (Arena::Extent*& parked : part.parked) {
    if (!parked || parked->range.size() != footprint || parked->range.begin % alignment != 0)
      continue;
    parked->usable = size;
    std::byte* const start = pointer_to(std::exchange(parked, nullptr)->range.begin);
    lock.unlock();
    return zeroed ? std::memset(start, 0, size) : start;
  }
  Arena::Extent* block = zeroed && size > kMostToClear
                             ? nullptr
                             : part.arena.allocate(footprint, alignment, Arena::kIdle);
  const bool is_reused = block != nullptr;
  if (!block) block = part.arena.allocate(footprint, alignment, Arena::kEmpty);
  if (!block) {
    const int saved_errno = errno;
    part.arena.add(part.area.grow(footprint + alignment), Arena::kEmpty);
    errno = saved_errno;
    block = part.arena.allocate(footprint, alignment, Arena::kEmpty);
    if (!block) return nullptr;
  }
  block->usable = size;
  std::byte* const start = pointer_to(block->range.begin);
  lock.unlock();
  note_growth(footprint);
  if (zeroed && is_reused) std::memset(start, 0, size);
  return start;
}

// Idle memory that a new block could not use must not raise the process's peak, and so goes back.
// If that happens again and again, the program is cycling through sizes, and more may stay.
void Heap::note_growth(size_t size) {
  const size_t live = live_bytes_.fetch_add(size, kRelaxed) + size;
  const size_t peak = std::max(live, peak_live_bytes_.load(kRelaxed));
  if (peak == live) peak_live_bytes_.store(peak, kRelaxed);
  if (const size_t trimmed = trim(peak - live + slack_.load(kRelaxed))) slack_ += trimmed / 4;
  // The heap cannot use the memory that glibc has kept from small blocks, so that goes back too.
  if (live <= next_trim_of_glibc_.load(kRelaxed)) return;
  next_trim_of_glibc_.store(live + std::max(live / 4, 16 * kMiB), kRelaxed);
  static constinit Next<int(size_t)> trim_glibc("malloc_trim");
  const int saved_errno = errno;
  trim_glibc.get()(0);
  errno = saved_errno;
}

void Heap::deallocate(void* block) {
  constexpr size_t kMostParked = 256 * kKiB;
  Part& part = *part_at(address_of(block));
  Lock lock(*this, part);
  Arena::Extent* leaving = &live_block(part.arena, block);
  if (leaving->range.size() <= kMostParked && is_open() && part.area.is_reusable(leaving->range)) {
    leaving->usable = 0;
    // It takes the first place, and the others move up to a free one. With none, the oldest leaves.
    for (Arena::Extent*& parked : part.parked) {
      if (leaving) std::swap(parked, leaving);
    }
  }
  if (leaving) retire(part, lock, part.arena.remove(*leaving));
}

void Heap::deallocate_chunk(void* chunk) {
  Part& part = *part_at(address_of(chunk));
  Lock lock(*this, part);
  retire(part, lock, part.arena.remove(*part.arena.block_around(address_of(chunk))));
}

// For what has just left a block. It releases the lock.
void Heap::retire(Part& part, Lock& lock, Range range) {
  const bool stays =
      range.size() <= kMostIdleBytes && !is_in_child_ && part.area.is_reusable(range);
  if (stays) part.arena.add(range, Arena::kIdle);
  lock.unlock();
  live_bytes_.fetch_sub(range.size(), kRelaxed);
  if (!stays) give_back(part, range);
  trim(is_open() ? kMostIdleBytes : 0);
}

// Without the lock, since the native MPI's memory hooks take their own.
void Heap::give_back(Part& part, Range range) {
  const int saved_errno = errno;
  if (is_in_child_) {
    const Range pages{round_up(range.begin, page_size()), round_down(range.end, page_size())};
    if (!pages.empty()) madvise(pointer_to(pages.begin), pages.size(), MADV_DONTNEED);
  } else if (const Range usable = part.area.reset(range); !usable.empty()) {
    const Lock lock(*this, part);
    part.arena.add(usable, Arena::kEmpty);
  }
  errno = saved_errno;
}

size_t Heap::trim(size_t most_idle) {
  constexpr size_t kLeastAtOnce = 256 * kKiB;
  size_t trimmed = 0;
  for (size_t idle = 0; (idle = idle_bytes_.load(kRelaxed)) > most_idle;) {
    Part& part = **std::ranges::max_element(
        parts_, {}, [](const Part* each) { return each->idle_bytes.load(kRelaxed); });
    Lock lock(*this, part);
    const Range range = part.arena.remove_oldest(std::max(idle - most_idle, kLeastAtOnce));
    lock.unlock();
    if (range.empty()) break;
    give_back(part, range);
    trimmed += range.size();
  }
  return trimmed;
}

size_t Heap::usable_size(const void* block) {
  Part& part = *part_at(address_of(block));
  const Lock lock(*this, part);
  return live_block(part.arena, block).usable;
}

// False if it would have to move.
bool Heap::resize(void* block, size_t size) {
  Part& part = *part_at(address_of(block));
  Lock lock(*this, part);
  Arena::Extent& extent = live_block(part.arena, block);
  const uintptr_t old_end = extent.range.end;
  const uintptr_t end = extent.range.begin + footprint_of(size);
  if (end <= old_end) {
    const bool shrinks = size < std::exchange(extent.usable, size);
    if (shrinks && end < old_end) retire(part, lock, Arena::cut_tail(extent, end));
    return true;
  }
  if (!is_open()) return false;
  const uintptr_t room_end = part.arena.end_of_room_after(extent);
  if (end > room_end && room_end == part.area.mapped().end) {
    part.arena.add(part.area.grow(end - room_end), Arena::kEmpty);
  }
  if (end > part.arena.end_of_room_after(extent)) return false;
  part.arena.extend(extent, end);
  extent.usable = size;
  lock.unlock();
  note_growth(end - old_end);
  return true;
}

// glibc moves a large block without a copy. Here a block that has moved gets room to double, so
// that growing by steps takes linear time. And it is copied from its end, in pieces that are freed
// at once, so that the process never holds it twice.
void* Heap::reallocate(void* block, size_t size, void* (*elsewhere)(size_t)) {
  constexpr size_t kPiece = 8 * kMiB;
  if (void* small = size < kSmallest / 2 ? elsewhere(size) : nullptr) {
    std::memcpy(small, block, std::min(size, usable_size(block)));
    deallocate(block);
    return small;
  }
  const int saved_errno = errno;
  const bool stays = size < largest_ && resize(block, size);
  errno = saved_errno;
  if (stays) return block;
  void* moved = size < largest_
                    ? make_block(size, footprint_of(size < kMiB ? size : 2 * size), 1, false)
                    : nullptr;
  if (moved == nullptr && (moved = elsewhere(size)) == nullptr) return nullptr;
  Part& part = *part_at(address_of(block));
  size_t left = usable_size(block);
  while (left > kPiece) {
    const size_t start = round_down(left - 1, kPiece);
    std::memcpy(static_cast<char*>(moved) + start, static_cast<char*>(block) + start, left - start);
    Lock lock(*this, part);
    const Range tail = Arena::cut_tail(live_block(part.arena, block), address_of(block) + start);
    lock.unlock();
    live_bytes_.fetch_sub(tail.size(), kRelaxed);
    give_back(part, tail);
    left = start;
  }
  std::memcpy(moved, block, left);
  deallocate(block);
  return moved;
}

Area* Heap::sharing(Range range) {
  Part* part = part_at(range.begin);
  const bool is_shared =
      part && !is_in_child_ && part->area.mapped().contains(range) && part->area.is_plain(range);
  return is_shared ? &part->area : nullptr;
}

void Heap::before_fork() {
  for (Part* part : parts_) part->lock.lock();
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &forkers_cancel_state_);
  if (is_in_child_) return;
  const int saved_errno = errno;
  const uintptr_t frame = address_of(__builtin_frame_address(0));
  if (Part* part = part_at(frame)) {
    if (const Arena::Extent* stack = part->arena.block_around(frame))
      make_own_stack_private(part->area, stack->range.rounded_out(page_size()));
  }
  bool lacks_a_copy = false;
  for (Part* part : parts_) {
    const Range pages = part->area.mapped();
    part->childs_copy = pages.empty() ? nullptr : part->area.copy(pages);
    lacks_a_copy |= !pages.empty() && part->childs_copy == nullptr;
  }
  // Without room for a copy the child reads the file itself, and the parent waits for it.
  if (lacks_a_copy && pipe2(fork_pipe_.data(), O_CLOEXEC) != 0) fork_pipe_ = {-1, -1};
  errno = saved_errno;
}

void Heap::after_fork(bool in_child) {
  const int saved_errno = errno;
  for (Part* part : parts_) {
    const Range pages = part->area.mapped();
    std::byte* const copy = std::exchange(part->childs_copy, nullptr);
    if (in_child && !is_in_child_) part->area.install_copy(pages, copy, true);
    if (copy) raw_unmap(Range::of(copy, pages.size()));
  }
  if (const auto [out, in] = std::exchange(fork_pipe_, {-1, -1}); out >= 0) {
    char byte = 0;
    ::close(in);
    while (!in_child && read(out, &byte, 1) < 0 && errno == EINTR) continue;
    ::close(out);
  }
  if (in_child) {
    is_in_child_ = true;
    close();
    file_.close_in_child();
  }
  pthread_setcancelstate(forkers_cancel_state_, nullptr);
  for (Part* part : parts_) part->lock.unlock();
  errno = saved_errno;
}

}  // namespace pinion::cache::heap
