// The second witness: userfaultfd events, which report the releases that pass no symbol (glibc's
// own calls, raw system calls, dlclose).
//
// Mappings are registered in write-protect mode and never protected, so no page fault is ever
// reported and the program's accesses are untouched. A releasing thread sleeps until its event is
// read; the reader therefore has a thread of its own, and only pushes to `releases`.
#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "base/result.h"
#include "base/system.h"

namespace pinion::hooks {

// At most one exists at a time.
class KernelWitness {
 public:
  static Result<std::unique_ptr<KernelWitness>> start();
  // Ends every watch, even if a child of _Fork or clone, which runs no pthread_atfork handler,
  // still has the descriptor.
  ~KernelWitness();

  // Reports releases within `vma` from now on. Watching part of a mapping would split it, and so
  // break the program's mremap.
  bool watch(Range vma);

  // Ends any watch on `pages`, which must have been announced. May run inside a hook.
  static bool unwatch(Range pages);

  // Waits until every release that the kernel has begun is in `releases`. The kernel frees an
  // address before it reports that, so another thread may already be using it anew. False if other
  // threads release so steadily that no such moment comes within `patience`.
  bool settle(Clock::duration patience) const;

 private:
  KernelWitness(int events, Descriptor stop, Descriptor copies);
  bool a_child_has_the_descriptor();
  void unwatch_all();
  void read_events();
  void await_reader() const;

  Descriptor stop_;
  Descriptor copies_;  // A pipe that has a writer for as long as a child has the userfaultfd.
  std::atomic<uint64_t> read_phase_{0};  // Odd from before a read until its events are pushed.
  std::optional<Thread> reader_;
};

}  // namespace pinion::hooks
