#include "interpose/mpi/host_library.h"

#include <dlfcn.h>
#include <link.h>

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
std::string search_loaded_objects() {
  std::vector<std::string> paths;
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void* list) {
        static_cast<std::vector<std::string>*>(list)->emplace_back(object->dlpi_name);
        return 0;
      },
      &paths);
  const std::string own = object_of(kLandmark);
  for (const std::string& path : paths) {
    void* handle = path.empty() ? nullptr : dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (handle == nullptr) continue;
    std::string found = object_of(dlsym(handle, kLandmark));
    dlclose(handle);
    if (!found.empty() && found != own) return found;
  }
  return "";
}

}  // namespace

std::optional<HostLibrary> HostLibrary::find() {
  std::string path = object_of(dlsym(RTLD_NEXT, kLandmark));
  if (path.empty()) path = search_loaded_objects();
  void* handle = path.empty() ? nullptr : dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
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
