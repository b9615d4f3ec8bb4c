#include "cache/heap/start.h"

#include <dlfcn.h>
#include <link.h>

#include "base/loader/next.h"
#include "base/tools_present.h"

namespace pinion::cache::heap {
namespace {

// glibc's function behind pthread_atfork. That itself would lead to Pinion's hook.
constinit Next<int(void (*)(), void (*)(), void (*)(), void*)> register_atfork("__register_atfork");

constinit thread_local Heap* forking = nullptr;

// If a program that is not position-independent takes a function's address, dlsym finds the
// program's PLT stub in place of that function.
bool is_only_a_stub(void* function) {
  Dl_info place;
  void* symbol = nullptr;
  return dladdr1(function, &place, &symbol, RTLD_DL_SYMENT) != 0 && symbol &&
         static_cast<ElfW(Sym)*>(symbol)->st_shndx == SHN_UNDEF;
}

// Whether the program's calls reach Pinion's hooks. A trial shows where its stubs lead.
bool try_serving_malloc(Heap* heap) {
  const std::string pinion = object_of(reinterpret_cast<void*>(&try_serving_malloc));
  for (const char* name : {"malloc", "free", "realloc", "malloc_usable_size"}) {
    void* function = real_dlsym(RTLD_DEFAULT, name);
    if (object_of(function) != pinion && !is_only_a_stub(function)) return false;
  }
  for_malloc = heap;
  void* block =
      reinterpret_cast<void* (*)(size_t)>(real_dlsym(RTLD_DEFAULT, "malloc"))(Heap::kSmallest);
  const bool is_served = holding(block) != nullptr;
  if (!is_served) for_malloc = nullptr;
  reinterpret_cast<void (*)(void*)>(real_dlsym(RTLD_DEFAULT, "free"))(block);
  return is_served;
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
  if (!try_serving_malloc(*heap))
    return "on, for MPI_Alloc_mem only (another allocator comes first)";
  return (*heap)->lacks_huge_pages() ? "on, without huge pages (user namespaces are refused)"
                                     : "on";
}

void stop() {
  for_malloc = nullptr;
  if (Heap* heap = current()) heap->close();
}

}  // namespace pinion::cache::heap
