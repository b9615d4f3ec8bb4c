// The shared objects of the process, including those that were opened with RTLD_LOCAL, as Python
// opens its modules. base/loader/scopes.h tells which of them a caller sees.
#pragma once

#include <dlfcn.h>
#include <link.h>

#include <span>
#include <string>

#include "base/loader/elf_image.h"

namespace pinion {

// Valid only inside `for_each_object` or `with_objects_held`: another thread may unload it.
class LoadedObject : public ElfImage {
 public:
  explicit LoadedObject(const dl_phdr_info& info);

  std::string path() const;  // Empty for the program.
  const void* some_address() const { return dynamic_section(base_, segments_); }
  bool contains(const void* address) const { return segment_with(address, PT_LOAD) != nullptr; }

  // Stores to the slot of an import, also where the loader has made it read-only. False if the
  // system does not allow that.
  bool bind(const Import& import, void* function) const;

 private:
  using Segments = std::span<const ElfW(Phdr)>;

  static const ElfW(Dyn) * dynamic_section(uintptr_t base, Segments segments);
  const ElfW(Phdr) * segment_with(const void* address, uint32_t type) const;

  const char* path_;
  Segments segments_;
};

// Visits the objects in the order of loading, while no object can come or go. `visit` must not call
// dlsym, dlopen or dladdr, which take the loader's two locks in the other order.
template <class Visit>
void for_each_object(Visit visit) {
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void* argument) {
        (*static_cast<Visit*>(argument))(LoadedObject(*info));
        return 0;
      },
      &visit);
}

// How many objects the loader has ever added.
uint64_t objects_added();

// Runs `work` once under the lock of the loader's list, at a moment when no other thread's dlopen
// has listed an object that it has yet to relocate.
template <class Work>
void with_objects_held(Work work) {
  for (bool done = false; !done;) {
    const uint64_t added = objects_added();
    Dl_info ignored{};
    dladdr(nullptr, &ignored);  // dladdr waits for any dlopen in progress to end.
    auto attempt = [&](uint64_t added_now) {
      done = added_now == added;
      if (done) work();
    };
    dl_iterate_phdr(
        [](dl_phdr_info* info, size_t, void* argument) {
          (*static_cast<decltype(attempt)*>(argument))(info->dlpi_adds);
          return 1;
        },
        &attempt);
  }
}

// The path of the object that holds `symbol`, or nothing.
std::string object_of(const void* symbol);

// A handle of a loaded object, which then stays loaded. Null if there is none at `path`.
void* keep_loaded(const std::string& path);

// The object that Pinion is part of.
ElfImage own_image();

// The definition of a function of glibc's that comes after Pinion's: another preload's, or glibc's.
// Unlike dlsym(RTLD_NEXT) it allocates nothing, and finds a preload that has no default versions,
// such as libc_malloc_debug.so.
void* next_libc_definition(const char* name);

// Calls the real dlsym. The dlsym that libpinion.so exports would return Pinion's MPI functions in
// place of the native MPI's.
void* real_dlsym(void* handle, const char* name);

}  // namespace pinion
