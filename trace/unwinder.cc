#include "trace/unwinder.h"

#include <dlfcn.h>
#include <link.h>
#include <unwind.h>

#include <atomic>

#include "base/range.h"

// The linker defines it.
extern "C" [[gnu::visibility("hidden")]] const ElfW(Ehdr) own_header asm("__ehdr_start");

namespace pinion::trace {
namespace {

using FastUnwinder = int(uintptr_t* addresses, int most);

constinit std::atomic<FastUnwinder*> fast_unwinder{nullptr};

Range own_object() {
  const uintptr_t start = address_of(&own_header);
  const auto* segments = reinterpret_cast<const ElfW(Phdr)*>(start + own_header.e_phoff);
  Range linked{UINTPTR_MAX, 0};
  for (const auto& segment : std::span(segments, own_header.e_phnum)) {
    if (segment.p_type != PT_LOAD) continue;
    linked = {std::min(linked.begin, segment.p_vaddr), segment.p_vaddr + segment.p_memsz};
  }
  return {start, start + linked.size()};
}

size_t unwind_by_libgcc(std::span<uintptr_t> addresses) {
  std::span<uintptr_t> rest = addresses;
  const auto step = [](_Unwind_Context* context, void* state) {
    auto& room = *static_cast<std::span<uintptr_t>*>(state);
    room[0] = _Unwind_GetIP(context);
    if (room[0] == 0) return _URC_END_OF_STACK;
    room = room.subspan(1);
    return room.empty() ? _URC_END_OF_STACK : _URC_NO_REASON;
  };
  _Unwind_Backtrace(step, &rest);
  return addresses.size() - rest.size();
}

}  // namespace

Backtrace::Backtrace(bool may_lock) {
  FastUnwinder* fast = may_lock ? fast_unwinder.load(std::memory_order_acquire) : nullptr;
  count_ =
      fast ? std::max(fast(addresses_.data(), addresses_.size()), 0) : unwind_by_libgcc(addresses_);
  const Range own = own_object();
  while (first_ < std::min(count_, kMostOwnFrames) && own.contains(addresses_[first_])) ++first_;
}

bool use_libunwind() {
  void* library = dlopen("libunwind.so.8", RTLD_NOW | RTLD_LOCAL);
  void* function = library ? dlsym(library, "unw_backtrace") : nullptr;
  // Clears the error, so that the program's dlerror does not report it.
  if (function == nullptr) dlerror();
  fast_unwinder = reinterpret_cast<FastUnwinder*>(function);
  return function != nullptr;
}

void stop_using_libunwind() { fast_unwinder = nullptr; }

bool is_own_code(uintptr_t address) { return own_object().contains(address); }

}  // namespace pinion::trace
