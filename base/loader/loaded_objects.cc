#include "base/loader/loaded_objects.h"

#include <dlfcn.h>
#include <sys/mman.h>

#include <atomic>
#include <cstring>

#include "base/range.h"

namespace pinion {

LoadedObject::LoadedObject(const dl_phdr_info& info)
    : ElfImage(info.dlpi_addr, dynamic_section(info.dlpi_addr, {info.dlpi_phdr, info.dlpi_phnum})),
      path_(info.dlpi_name),
      segments_(info.dlpi_phdr, info.dlpi_phnum) {}

const ElfW(Dyn) * LoadedObject::dynamic_section(uintptr_t base, Segments segments) {
  for (const auto& segment : segments) {
    if (segment.p_type == PT_DYNAMIC) return reinterpret_cast<ElfW(Dyn)*>(base + segment.p_vaddr);
  }
  return nullptr;
}

const ElfW(Phdr) * LoadedObject::segment_with(const void* address, uint32_t type) const {
  for (const auto& segment : segments_) {
    const uintptr_t offset = address_of(address) - base_ - segment.p_vaddr;
    if (segment.p_type == type && offset < segment.p_memsz) return &segment;
  }
  return nullptr;
}

// Copies letter by letter. In strlen and memcpy, ThreadSanitizer would report a race with a later
// dlclose, because it does not know the loader's lock.
std::string LoadedObject::path() const {
  std::string copy;
  for (const char* letter = path_; *letter != '\0'; ++letter) copy += *letter;
  return copy;
}

bool LoadedObject::bind(const Import& import, void* function) const {
  const Range pages = Range::of(import.slot, sizeof function).rounded_out(page_size());
  const auto flags = segment_with(import.slot, PT_LOAD)->p_flags;
  const auto* relro = segment_with(import.slot, PT_GNU_RELRO);
  // The loader protects only the pages that end within PT_GNU_RELRO.
  const bool is_sealed = relro && pages.end <= base_ + relro->p_vaddr + relro->p_memsz;
  const bool is_writable = (flags & PF_W) != 0 && !is_sealed;
  const int protection = PROT_READ | ((flags & PF_X) != 0 ? PROT_EXEC : 0);
  std::byte* start = pointer_to(pages.begin);
  if (!is_writable && mprotect(start, pages.size(), protection | PROT_WRITE) != 0) return false;
  std::memcpy(import.slot, &function, sizeof function);
  if (!is_writable) mprotect(start, pages.size(), protection);
  return true;
}

uint64_t objects_added() {
  uint64_t count = 0;
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void* result) {
        *static_cast<uint64_t*>(result) = info->dlpi_adds;
        return 1;
      },
      &count);
  return count;
}

std::string object_of(const void* symbol) {
  Dl_info info{};
  return symbol != nullptr && dladdr(symbol, &info) != 0 ? info.dli_fname : "";
}

void* keep_loaded(const std::string& path) {
  return path.empty() ? nullptr : dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
}

ElfImage own_image() {
  const link_map* object = _r_debug.r_map;
  while (object->l_ld != _DYNAMIC) object = object->l_next;
  return {object->l_addr, object->l_ld};
}

// Reads the loader's list without its lock. That is safe because the search ends at glibc, among
// the objects that were loaded with the program, which are never unloaded.
void* next_libc_definition(const char* name) {
  // If Pinion was loaded after glibc, the last definition before Pinion is used.
  void* found = nullptr;
  bool is_after_pinion = false;
  for (const link_map* object = _r_debug.r_map; object != nullptr; object = object->l_next) {
    if (object->l_ld == _DYNAMIC) {
      is_after_pinion = true;
    } else if (void* own = ElfImage(object->l_addr, object->l_ld)
                               .find({name, nullptr, Symbol::Rule::kAnyVersion})) {
      found = own;
      if (is_after_pinion) break;
    }
  }
  return found;
}

void* real_dlsym(void* handle, const char* name) {
  static constinit std::atomic<void*> known{nullptr};
  if (known.load(std::memory_order_relaxed) == nullptr) known = next_libc_definition("dlsym");
  void* found = reinterpret_cast<decltype(&dlsym)>(known.load())(handle, name);
  asm volatile("");  // No tail call: RTLD_NEXT goes by the return address.
  return found;
}

}  // namespace pinion
