#include "interpose/mpi/host_library.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <vector>

namespace pinion::mpi {
namespace {

constexpr const char* kLandmark = "PMPI_Init";

// The path of the object that holds `symbol`, or nothing.
std::string object_of(const void* symbol) {
  Dl_info info{};
  return symbol != nullptr && dladdr(symbol, &info) != 0 ? info.dli_fname : "";
}

// RTLD_NEXT does not see a library that was opened with RTLD_LOCAL, as Python opens its modules.
void* search_loaded_objects(const char* name) {
  std::vector<std::string> paths;
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void* list) {
        static_cast<std::vector<std::string>*>(list)->emplace_back(object->dlpi_name);
        return 0;
      },
      &paths);
  const std::string own = object_of(kLandmark);
  const auto after_own = std::find(paths.begin(), paths.end(), own);
  for (auto path = after_own; path != paths.end(); ++path) {
    void* handle = dlopen(path->c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (handle == nullptr) continue;
    void* found = dlsym(handle, name);
    dlclose(handle);
    if (found != nullptr && object_of(found) != own) return found;
  }
  return nullptr;
}

void* keep_loaded(const std::string& path) {
  return path.empty() ? nullptr : dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
}

}  // namespace

void* next_definition(const char* name) {
  void* next = dlsym(RTLD_NEXT, name);
  if (next == nullptr) next = search_loaded_objects(name);
  keep_loaded(object_of(next));
  return next;
}

std::optional<HostLibrary> HostLibrary::find() {
  const std::string path = object_of(next_definition(kLandmark));
  void* handle = keep_loaded(path);
  if (handle == nullptr) return std::nullopt;
  return HostLibrary(handle, path);
}

// A translating library that merely depends on a known MPI does not have its ABI.
bool HostLibrary::defines(const char* name) const { return object_of(function(name)) == path_; }

Abi HostLibrary::abi() const {
  int major = 0;
  int minor = 0;
  if (auto* version = reinterpret_cast<int (*)(int*, int*)>(function("MPI_Abi_get_version"))) {
    version(&major, &minor);
  }
  if (major > 0) return Abi::kUnknown;  // The standard ABI.
  if (defines("ompi_mpi_comm_world")) return Abi::kOpenMpi;
  return defines("MPIR_Dup_fn") ? Abi::kMpich : Abi::kUnknown;
}

void* HostLibrary::function(const char* name) const { return dlsym(handle_, name); }

void* HostLibrary::variable(const char* name) const {
  void* global = dlsym(RTLD_DEFAULT, name);
  return global ? global : dlsym(handle_, name);
}

}  // namespace pinion::mpi
