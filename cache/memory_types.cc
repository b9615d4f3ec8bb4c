#include "cache/memory_types.h"

#include <link.h>
#include <pthread.h>

#include <algorithm>

#include "base/counters.h"
#include "hooks/mappings.h"

// glibc's record of the program break: what sbrk(0) returns, without the call.
extern "C" void* __curbrk;  // NOLINT(bugprone-reserved-identifier)

namespace pinion::cache {
namespace {

uintptr_t program_break() { return address_of(__atomic_load_n(&__curbrk, __ATOMIC_RELAXED)); }

[[gnu::noinline]] Range find_own_stack() {
  // Under `ulimit -s unlimited` glibc reports a stack that reaches down to the next mapping, but
  // the kernel keeps only this much free for it.
  constexpr size_t kReserved = 128 * kMiB;
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return {1, 1};
  void* start = nullptr;
  size_t size = 0;
  pthread_attr_getstack(&attributes, &start, &size);
  pthread_attr_destroy(&attributes);
  const uintptr_t end = address_of(start) + size;
  return {end - std::min(size, kReserved), end};
}

Range own_stack() {
  static constinit thread_local Range stack;
  if (stack.end == 0) [[unlikely]]
    stack = find_own_stack();
  return stack;
}

// The writable segment of the executable, which holds its static variables.
Range find_image() {
  Range image;
  const auto first_object = [](dl_phdr_info* object, size_t, void* result) {
    for (size_t i = 0; i < object->dlpi_phnum; ++i) {
      const auto& segment = object->dlpi_phdr[i];
      if (segment.p_type != PT_LOAD || (segment.p_flags & PF_W) == 0) continue;
      const uintptr_t begin = object->dlpi_addr + segment.p_vaddr;
      *static_cast<Range*>(result) = {begin, begin + segment.p_memsz};
    }
    return 1;
  };
  dl_iterate_phdr(first_object, &image);
  return image;
}

}  // namespace

MemoryTypes::MemoryTypes() : image_(find_image()) {
  const uintptr_t end = program_break();
  if (end == 0) return;
  const auto heap = hooks::mappings_over({end - 1, end});
  heap_start_ = heap.empty() ? end : heap.front().range.begin;
}

bool MemoryTypes::is_surely_host(uintptr_t address) const {
  return Range{heap_start_, program_break()}.contains(address) || image_.contains(address) ||
         own_stack().contains(address);
}

MemoryType MemoryTypes::classify(uintptr_t address, PointerQuery& driver, Pool& pool,
                                 bool knows_blocks) {
  if (host_pages_.contains(address) || pool.contains({address, address + 1})) {
    counters.memtype_hits.add_shared();
    return {};
  }
  counters.memtype_queries.add();
  const uint64_t mappings = hooks::mappings_made.load();
  const MemoryType type = driver.query(address);
  credit_ = std::min(credit_ + 1, kMostCredit);
  if (type.device || !knows_blocks) return type;
  const Range block = block_around(address);
  if (!block.empty()) host_pages_.add(address, block, mappings);
  return type;
}

Range MemoryTypes::block_around(uintptr_t address) {
  const Range known = host_pages_.known_block(address);
  if (!known.empty() || credit_ < kQueriesPerSearch) return known;
  credit_ -= kQueriesPerSearch;
  return hooks::large_blocks.block_around({address, address + 1});
}

}  // namespace pinion::cache
