#include "interpose/mpi/host_library.h"

#include <dlfcn.h>

#include "base/loaded_objects.h"

namespace pinion::mpi {

std::optional<HostLibrary> HostLibrary::find() {
  const std::string path = object_of(next_definition("PMPI_Init"));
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

bool HostLibrary::was_initialized() const {
  int flag = 0;
  auto* ask = reinterpret_cast<int (*)(int*)>(function("PMPI_Initialized"));
  return ask != nullptr && ask(&flag) == 0 && flag != 0;
}

bool HostLibrary::takes_cuda() const {
  auto* ask = reinterpret_cast<int (*)()>(function("MPIX_Query_cuda_support"));
  return ask != nullptr && ask() == 1;
}

void* HostLibrary::function(const char* name) const { return dlsym(handle_, name); }

void* HostLibrary::variable(const char* name) const {
  void* global = dlsym(RTLD_DEFAULT, name);
  return global ? global : dlsym(handle_, name);
}

}  // namespace pinion::mpi
