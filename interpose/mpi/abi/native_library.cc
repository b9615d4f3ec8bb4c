#include "interpose/mpi/abi/native_library.h"

#include <dlfcn.h>

#include <algorithm>

namespace pinion::mpi {
namespace {

// By the object's own symbols: a translating library that merely depends on a known MPI does not
// have its ABI.
Family family_of(const LoadedObject& object) {
  if (!object.find({"PMPI_Init"})) return Family::kUnknown;
  if (object.find({kMarkOfOpenMpi})) return Family::kOpenMpi;
  const bool is_mpich = object.find({kMarkOfMpich}) || (object.find({kMarkOfStandardMpich}) &&
                                                        object.find({"MPI_Abi_get_version"}));
  return is_mpich ? Family::kMpich : Family::kUnknown;
}

}  // namespace

const LoadedObject* native_among(const Scopes& scopes) {
  for (const LoadedObject* object : after(scopes.pinion(), scopes.all())) {
    if (family_of(*object) != Family::kUnknown) return object;
  }
  return nullptr;
}

std::vector<NativeLibrary> NativeLibrary::find_first(size_t count) {
  std::vector<NativeLibrary> libraries;
  bool is_after_pinion = false;
  for_each_object([&](const LoadedObject& object) {
    if (is_after_pinion && object.find({"PMPI_Init"})) {
      libraries.push_back({object.path(), family_of(object)});
    }
    is_after_pinion |= object.contains(_DYNAMIC);
  });
  std::stable_partition(libraries.begin(), libraries.end(),
                        [](const NativeLibrary& library) { return library.is_of_known_family(); });
  while (libraries.size() > count) libraries.pop_back();
  for (NativeLibrary& library : libraries) library.handle_ = keep_loaded(library.path_);
  std::erase_if(libraries, [](const NativeLibrary& library) { return library.handle_ == nullptr; });
  return libraries;
}

std::optional<NativeLibrary> NativeLibrary::find() {
  auto libraries = find_first(1);
  if (libraries.empty()) return std::nullopt;
  return std::move(libraries.front());
}

std::vector<NativeLibrary> NativeLibrary::find_all() { return find_first(SIZE_MAX); }

int NativeLibrary::standard_version() const {
  int major = 0;
  int minor = 0;
  if (auto* version = reinterpret_cast<int (*)(int*, int*)>(function("MPI_Abi_get_version"))) {
    version(&major, &minor);
  }
  return major;
}

Abi NativeLibrary::abi() const {
  const int version = standard_version();
  if (version > 0)
    return version == 1 && family_ == Family::kMpich ? Abi::kStandard : Abi::kUnknown;
  if (family_ == Family::kOpenMpi) return Abi::kOpenMpi;
  return family_ == Family::kMpich && function(kMarkOfMpich) ? Abi::kMpich : Abi::kUnknown;
}

bool NativeLibrary::was_initialized() const {
  int flag = 0;
  auto* ask = reinterpret_cast<int (*)(int*)>(function("PMPI_Initialized"));
  return ask != nullptr && ask(&flag) == 0 && flag != 0;
}

// Before version 5, Open MPI answers for its build, even where CUDA has been switched off.
bool NativeLibrary::takes_cuda() const {
  const auto* built = static_cast<const bool*>(function("opal_built_with_cuda_support"));
  const auto* enabled = static_cast<const bool*>(function("opal_cuda_support"));
  if (built && enabled && *built && !*enabled) return false;
  auto* ask = reinterpret_cast<int (*)()>(function("MPIX_Query_cuda_support"));
  return ask != nullptr && ask() == 1;
}

void* NativeLibrary::function(const char* name) const {
  void* found = real_dlsym(handle_, name);
  if (found == nullptr) dlerror();  // Failed look-ups are not the program's to hear of.
  return found;
}

// Only the program can hold a copy. Any other global definition is a second MPI's.
void* NativeLibrary::variable(const char* name) const {
  const link_map* program = _r_debug.r_map;
  void* copy = ElfImage(program->l_addr, program->l_ld).find({name});
  return copy ? copy : function(name);
}

}  // namespace pinion::mpi
