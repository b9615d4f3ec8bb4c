// What the hooks have seen of memory, with stacks, for the recorder to consult later.
//
// The `note_` functions may run inside a hook. While nothing is traced, each costs one load.
#pragma once

#include "trace/marks.h"

namespace pinion::trace {

// A smaller block is not worth a backtrace: Pinion registers no such buffer.
constexpr size_t kSmallestNoted = 16 * kKiB;

struct Journal {
  // Makes the process's journal, which lasts for good. Null if there is no memory for it.
  static Journal* get();

  uint64_t next_stamp() { return stamps.fetch_add(1) + 1; }
  void add_allocation(Range range, const char* allocator);
  void add_release(Range range, Reason reason);

  std::atomic<uint64_t> stamps;
  std::atomic<int64_t> live_registrations;  // While this is 0, releases are not noted.
  StackTable stacks;
  StackTable event_stacks;  // The recorder's, which a program's allocations must not crowd out.
  MarkIndex allocations;
  MarkIndex postings;  // Buffers that were handed to MPI. The detail identifies the caller.
  MarkRing releases;   // The detail is a Reason.
};

// Set while the hooks are to write to the journal.
inline constinit std::atomic<Journal*> hooks_journal{nullptr};

inline void note_allocation(Range range, const char* allocator) {
  Journal* journal = hooks_journal.load(std::memory_order_acquire);
  if (journal && range.size() >= kSmallestNoted) journal->add_allocation(range, allocator);
}

inline void note_release(Range range, Reason reason) {
  Journal* journal = hooks_journal.load(std::memory_order_acquire);
  if (journal && !range.empty()) journal->add_release(range, reason);
}

// The stack of a hook's caller. kNone in a hook that interrupts another on its thread.
Stack stack_in_hook(Journal& journal);

}  // namespace pinion::trace
