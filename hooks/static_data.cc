#include "hooks/static_data.h"

#include <link.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <csignal>
#include <cstdlib>
#include <span>

#include "base/system.h"
#include "hooks/large_blocks.h"
#include "hooks/mappings.h"

namespace pinion::hooks {
namespace {

// The loader lists the program first. 0 if there is no such page, or too little data after it.
uintptr_t find_shared_page() {
  uintptr_t page = 0;
  dl_iterate_phdr(
      [](dl_phdr_info* program, size_t, void* result) {
        for (const auto& segment : std::span(program->dlpi_phdr, program->dlpi_phnum)) {
          const uintptr_t end_of_file = program->dlpi_addr + segment.p_vaddr + segment.p_filesz;
          if (segment.p_type == PT_LOAD && segment.p_flags == (PF_R | PF_W) &&
              segment.p_memsz - segment.p_filesz > LargeBlocks::kSmallest &&
              end_of_file % page_size() != 0) {
            *static_cast<uintptr_t*>(result) = round_down(end_of_file, page_size());
          }
        }
        return 1;
      },
      &page);
  return page;
}

bool has_pinned_memory() {
  const std::string status = read_short_file("/proc/self/status");
  const size_t line = status.find("VmPin:");
  return line == status.npos || std::strtol(&status[line + sizeof "VmPin"], nullptr, 10) != 0;
}

// Not memcpy, in which AddressSanitizer would object to the red zones between the variables.
[[gnu::no_sanitize_address]] void copy_page(volatile uint64_t* to, const volatile uint64_t* from) {
  for (size_t i = 0; i < page_size() / sizeof *to; ++i) to[i] = from[i];
}

}  // namespace

void detach_static_data_from_file() {
  const uintptr_t page = find_shared_page();
  const auto mapping = page != 0 ? mappings_over({page, page + 1}) : std::vector<Vma>();
  // A library such as OpenSHMEM may have shared or registered the static data already.
  const bool is_untouched = !mapping.empty() && mapping[0].writable && !mapping[0].shared &&
                            !mapping[0].private_anonymous && !has_pinned_memory();
  std::byte* copy = is_untouched ? raw_map(page_size()) : nullptr;
  if (copy == nullptr) return;
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);  // A handler's write would be lost.
  copy_page(reinterpret_cast<uint64_t*>(copy), reinterpret_cast<uint64_t*>(pointer_to(page)));
  if (syscall(SYS_mremap, copy, page_size(), page_size(), MREMAP_MAYMOVE | MREMAP_FIXED, page) ==
      -1) {
    raw_unmap(Range::of(copy, page_size()));
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

}  // namespace pinion::hooks
