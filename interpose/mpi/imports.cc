#include "interpose/mpi/imports.h"

#include <array>
#include <atomic>
#include <cerrno>
#include <cstring>

#include "base/loader/next.h"
#include "base/log.h"
#include "base/range.h"
#include "interpose/export.h"
#include "interpose/mpi/routes.h"

namespace pinion::mpi {
namespace {

constinit Next<void(void*)> next_cxa_finalize("__cxa_finalize");

void* value_of(const Import& import) {
  void* value = nullptr;
  std::memcpy(&value, import.slot, sizeof value);  // A slot in a packed table is not aligned.
  return value;
}

bool is_dlsym(const char* name) {
  return is_same_text(name, "dlsym") || is_same_text(name, "dlvsym");
}

// What an object's imports tell about the object. Allocates nothing.
struct Survey {
  explicit Survey(const ElfImage& object) {
    bool starts_in_pinion = false;
    void* finalizer = nullptr;
    object.for_each_import([&](const Import& import) {
      imports_mpi = imports_mpi || is_exported_mpi_name(import.name);
      imports_dlsym = imports_dlsym || is_dlsym(import.name);
      if (import.is_call) return;
      if (is_same_text(import.name, "__cxa_finalize")) finalizer = value_of(import);
      if (is_same_text(import.name, "__gmon_start__")) {
        starts_in_pinion = value_of(import) == own_image().find({import.name});
      }
    });
    is_deep = finalizer == reinterpret_cast<void*>(next_cxa_finalize.get());
    announces_itself = starts_in_pinion && object.has_init_function() && finalizer != nullptr;
  }

  bool needs_routing() const { return imports_mpi || (is_deep && imports_dlsym); }

  bool imports_mpi = false;
  bool imports_dlsym = false;
  bool is_deep = false;
  // Whether the object calls Pinion's __gmon_start__ when it is loaded. False without the
  // compiler's start files, and in a program that was built with -pg.
  bool announces_itself = false;
};

// Until its first call, a slot of the PLT's points back into its own object.
bool is_unbound(const LoadedObject& object, const Import& import) {
  void* value = value_of(import);
  return import.is_call && object.contains(value) && value != object.find({import.name});
}

void rebind(const LoadedObject& object, const Import& import, void* function) {
  if (object.bind(import, function)) return;
  fatal("cannot bind %s in %s, whose calls would go astray: mprotect: %s. Run without Pinion",
        import.name, printable(object.path()).c_str(), std::strerror(errno));
}

void route_dlsym(const LoadedObject& object, const Import& import) {
  const bool is_unbound_to_libc = is_unbound(object, import) && !object.find({import.name});
  void* hook = own_image().find({import.name});
  if (hook && (is_unbound_to_libc || value_of(import) == next_libc_definition(import.name))) {
    object.bind(import, hook);  // If that is refused the process goes on, as it may have no MPI.
  }
}

void route_mpi(const Scopes& scopes, Routes& routes, const LoadedObject& object) {
  const Survey survey(object);
  const Scope local = scopes.local(&object);
  // An object that does not announce its loading may have been opened with RTLD_DEEPBIND unnoticed,
  // and may be routed again when the scopes have changed. So none of its MPI imports is left to the
  // loader, or to the exported stubs.
  const bool is_in_doubt = !survey.announces_itself && !scopes.is_initial(&object);
  object.for_each_import([&](const Import& import) {
    if (!is_exported_mpi_name(import.name)) return;
    const Symbol symbol{import.name, object.version_of(import)};
    const Scope global = scopes.global(import.name);
    const Definition given =
        is_unbound(object, import)
            ? first_definition(survey.is_deep ? local + global : global + local, symbol)
            : Definition{scopes.holder_of(value_of(import)), value_of(import)};
    void* stub = scopes.pinion()->find({import.name});
    void* wanted = given.address;
    if (given.address == stub) {
      wanted = routes.in_place_of_export(symbol, global, local);
      // Without a definition, only a weak reference to the address is bound to null. Any other
      // import is left as it is, since an object that is opened later with RTLD_GLOBAL may define
      // it.
      if (wanted == nullptr && (import.is_call || !import.is_weak)) return;
    } else if (routes.is_native(given)) {
      wanted = routes.in_place_of_native(import.name);
    }
    if (is_in_doubt && wanted == stub && !routes.behind_export(import.name)) {
      wanted = own_entry_named(import.name);
    }
    if (wanted != given.address) rebind(object, import, wanted);
  });
}

// Routes the objects that were loaded since the last call and are silent, that is, will not call
// Pinion's __gmon_start__.
void route_silent_objects() {
  static constinit std::atomic<uint64_t> added_before{0};
  uint64_t added = objects_added();
  if (added == added_before.load()) return;
  std::vector<const void*> silent;
  with_objects_held([&] {
    added = objects_added();
    // An overestimate if some of those objects have been unloaded again.
    const uint64_t newest = added - added_before.load();
    size_t remaining = 0;
    for_each_object([&](const LoadedObject&) { ++remaining; });
    for_each_object([&](const LoadedObject& object) {
      if (remaining-- > newest || object.contains(_DYNAMIC)) return;
      const Survey survey(object);
      if (!survey.announces_itself && survey.needs_routing())
        silent.push_back(object.some_address());
    });
  });
  for (const void* address : silent) route_imports_of(address);
  added_before = added;
}

}  // namespace

bool binds_deeply(const ElfImage& object) { return Survey(object).is_deep; }

void route_imports_of(const void* address) {
  std::vector<std::string> names;
  const auto examine = [&](const LoadedObject& object) {
    if (!object.contains(address) || object.contains(_DYNAMIC)) return;
    const Survey survey(object);
    if (!survey.needs_routing()) return;
    object.for_each_import([&](const Import& import) {
      if (is_exported_mpi_name(import.name)) names.emplace_back(import.name);
      if (survey.is_deep && is_dlsym(import.name)) route_dlsym(object, import);
    });
  };
  with_objects_held([&] { for_each_object(examine); });
  if (names.empty()) return;
  Routes::decide(std::move(names), [&](const Scopes& scopes, Routes& routes) {
    if (const LoadedObject* object = scopes.holder_of(address)) route_mpi(scopes, routes, *object);
  });
}

// Takes the lock of the loader's list only for a silent object, since a forked child may have
// inherited that lock as held.
void route_imports_behind(const link_map* handle) {
  // For each object that has been surveyed: the address of its dynamic section, plus 1 if the
  // object is silent.
  constexpr int kBits = 8;
  static constinit std::array<std::atomic<uintptr_t>, 1 << kBits> surveyed{};
  const uintptr_t object = address_of(handle->l_ld);
  std::atomic<uintptr_t>& entry = surveyed[hash_bits(object, kBits)];
  uintptr_t known = entry.load(std::memory_order_relaxed);
  if (round_down(known, 2) != object) {
    known = object + (Survey(ElfImage(handle->l_addr, handle->l_ld)).announces_itself ? 0 : 1);
    entry.store(known, std::memory_order_relaxed);
  }
  if (known != object) route_silent_objects();
}

// The `_init` of glibc's crti.o, which the compiler links into every object, calls this function if
// anything defines it. That is after the object's relocation and before its constructors. A hook on
// dlopen would come too late for the constructors, and dlopen would search Pinion's run path in
// place of its caller's.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
PINION_EXPORT void __gmon_start__() {
  const int saved_errno = errno;
  route_silent_objects();
  route_imports_of(__builtin_return_address(0));
  errno = saved_errno;
}

// Exported only to detect RTLD_DEEPBIND, which glibc does not report. The compiler's crtbeginS.o
// makes every object import this function, never lazily, and only an object that was opened with
// RTLD_DEEPBIND gets glibc's definition.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
PINION_EXPORT void __cxa_finalize(void* object) { next_cxa_finalize.get()(object); }

}  // namespace pinion::mpi
