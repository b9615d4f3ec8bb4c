#include "trace/journal.h"

#include <cerrno>

#include "base/system.h"

namespace pinion::trace {
namespace {

constinit thread_local volatile bool unwinding_in_hook = false;

Journal* create_journal() {
  // libgcc's unwinder initialises itself at its first use, which must not be inside a hook.
  Backtrace::in_hook();
  return reinterpret_cast<Journal*>(raw_map(sizeof(Journal)));
}

}  // namespace

Journal* Journal::get() {
  static Journal* const instance = create_journal();
  return instance;
}

Stack stack_in_hook(Journal& journal) {
  if (unwinding_in_hook) return Stack::kNone;
  const int saved_errno = errno;
  unwinding_in_hook = true;
  const Stack stack = journal.stacks.intern(Backtrace::in_hook().frames());
  unwinding_in_hook = false;
  errno = saved_errno;
  return stack;
}

void Journal::add_allocation(Range range, const char* allocator) {
  allocations.add(
      {.range = range, .stamp = next_stamp(), .name = allocator, .stack = stack_in_hook(*this)});
}

void Journal::add_release(Range range, Reason reason) {
  if (reason != Reason::kDiscard) allocations.remove(range);
  if (live_registrations.load(std::memory_order_relaxed) <= 0) return;
  const Stack stack = stack_in_hook(*this);
  releases.add({range, next_stamp(), nullptr, static_cast<uint64_t>(reason), stack});
}

}  // namespace pinion::trace
