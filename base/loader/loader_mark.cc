#include "base/loader/loader_mark.h"

#include <dlfcn.h>

#include <utility>

#include "base/loader/loaded_objects.h"

namespace pinion {
namespace {

const link_map* const last_at_start = LoaderMark::last_object();

Range find_loader_code() {
  Range code;
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void* result) {
        for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
          const auto range =
              Range::of(pointer_to(object->dlpi_addr + segment.p_vaddr), segment.p_memsz);
          if (segment.p_type != PT_LOAD || !range.contains(_r_debug.r_brk)) continue;
          *static_cast<Range*>(result) = range;
          return 1;
        }
        return 0;
      },
      &code);
  return code;
}

}  // namespace

const Range LoaderMark::loader_code_ = find_loader_code();

// Walks the list inside a callback of dl_iterate_phdr, which holds the list's lock.
const link_map* LoaderMark::last_object() {
  const link_map* last = nullptr;
  dl_iterate_phdr(
      [](dl_phdr_info*, size_t, void* result) {
        const link_map* object = _r_debug.r_map;
        while (object != nullptr && object->l_next != nullptr) object = object->l_next;
        *static_cast<const link_map**>(result) = object;
        return 1;
      },
      &last);
  return last;
}

void LoaderMark::set(const link_map* programs_last) {
  const link_map* last = last_object();
  if (last == nullptr || (last == programs_last && last != last_at_start)) return;
  reference_ = keep_loaded(last->l_name);
  if (reference_ != nullptr) last_.store(last, std::memory_order_release);
}

void LoaderMark::clear() {
  last_.store(nullptr, std::memory_order_release);
  if (reference_ != nullptr) dlclose(std::exchange(reference_, nullptr));
}

}  // namespace pinion
