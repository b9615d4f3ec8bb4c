// A forked child shares its parent's shared heap until the heap's fork handler has run. These hooks
// see to it that nothing in the child writes there before that.

#include <pthread.h>

#include "base/loader/next.h"
#include "cache/heap/start.h"
#include "interpose/export.h"

namespace pinion::interpose {
namespace {

constinit Next<int(pthread_attr_t*, void*, size_t)> next_setstack("pthread_attr_setstack");

}  // namespace

// ThreadSanitizer calls this while it starts, before instrumented code can run.
#ifndef __SANITIZE_THREAD__
using Handler = void (*)();

// What pthread_atfork calls. The heap's handlers come before the first of anyone else's.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
PINION_EXPORT int __register_atfork(Handler before, Handler in_parent, Handler in_child,
                                    void* module) {
  static constinit Next<int(Handler, Handler, Handler, void*)> next("__register_atfork");
  cache::heap::prepare_for_forks();
  return next.get()(before, in_parent, in_child, module);
}
#endif

// glibc keeps its record of a thread on that thread's stack, and a child changes those records
// before any handler runs.
PINION_EXPORT int pthread_attr_setstack(pthread_attr_t* attributes, void* stack,
                                        size_t size) noexcept {
  if (cache::heap::Heap* heap = cache::heap::current()) {
    heap->for_pages_in(Range::of(stack, size), std::mem_fn(&cache::heap::Area::make_private));
  }
  return next_setstack.get()(attributes, stack, size);
}

}  // namespace pinion::interpose
