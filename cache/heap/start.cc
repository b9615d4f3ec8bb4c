#include "cache/heap/start.h"

#include <dlfcn.h>

#include "base/loader/next.h"
#include "base/tools_present.h"

namespace pinion::cache::heap {
namespace {

// glibc's function behind pthread_atfork. That itself would lead to Pinion's hook.
constinit Next<int(void (*)(), void (*)(), void (*)(), void*)> register_atfork("__register_atfork");

constinit thread_local Heap* forking = nullptr;

bool has_malloc_hooks() {
  const std::string pinion = object_of(reinterpret_cast<void*>(&has_malloc_hooks));
  for (const char* name : {"malloc", "free", "realloc", "malloc_usable_size"}) {
    if (object_of(real_dlsym(RTLD_DEFAULT, name)) != pinion) return false;
  }
  return true;
}

// Such a tool tracks the program's blocks, and must see them all.
const char* memory_checker() {
  if (under_valgrind()) return "Valgrind";
  const bool is_sanitized = real_dlsym(RTLD_DEFAULT, "__sanitizer_set_report_path") != nullptr;
  dlerror();
  return is_sanitized ? "a sanitizer" : nullptr;
}

}  // namespace

void prepare_for_forks() {
  static constinit std::atomic<bool> prepared{false};
  if (prepared.exchange(true)) return;
  register_atfork.get()(
      [] {
        if ((forking = current())) forking->before_fork();
      },
      [] {
        if (forking) forking->after_fork(false);
      },
      [] {
        if (forking) forking->after_fork(true);
      },
      nullptr);
}

std::string start() {
  if (const char* checker = memory_checker()) return std::string("off (under ") + checker + ")";
  auto heap = Heap::create();
  if (!heap) return "off (" + heap.failure().reason + ")";
  prepare_for_forks();
  started = *heap;
  if (!has_malloc_hooks()) return "on, for MPI_Alloc_mem only (another allocator comes first)";
  for_malloc = *heap;
  return (*heap)->lacks_huge_pages() ? "on, without huge pages (user namespaces are refused)"
                                     : "on";
}

void stop() {
  for_malloc = nullptr;
  if (Heap* heap = current()) heap->close();
}

}  // namespace pinion::cache::heap
