// The MPI library that the program has loaded, by linking or by dlopen.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/loader/scopes.h"

namespace pinion::mpi {

enum class Abi { kOpenMpi, kMpich, kUnknown };

// Symbols that only those MPIs define.
constexpr const char* kMarkOfOpenMpi = "ompi_mpi_comm_world";
constexpr const char* kMarkOfMpich = "MPIR_Dup_fn";

// The one MPI of the process that Pinion serves: the first that was loaded after Pinion and is Open
// MPI or of MPICH's family. Null if there is none yet. It calls nothing, so the library need not
// have run its constructors.
const LoadedObject* native_among(const Scopes& scopes);

class NativeLibrary {
 public:
  // That one, or else the first library with PMPI_Init. It then stays loaded.
  static std::optional<NativeLibrary> find();
  // Every library with PMPI_Init, and that one first.
  static std::vector<NativeLibrary> find_all();

  Abi family() const { return family_; }
  bool is_of_known_family() const { return family_ != Abi::kUnknown; }
  Abi abi() const;
  const std::string& path() const { return path_; }

  bool was_initialized() const;
  // Whether it says that it takes CUDA device pointers by itself.
  bool takes_cuda() const;

  // The library's own definition, never Pinion's or a tool's. Null if it has none.
  void* function(const char* name) const;

  // A global variable. The program may hold a copy, and then that is the one in use.
  void* variable(const char* name) const;

 private:
  NativeLibrary(std::string path, Abi family) : path_(std::move(path)), family_(family) {}
  static std::vector<NativeLibrary> find_first(size_t count);

  std::string path_;
  Abi family_;
  void* handle_ = nullptr;
};

}  // namespace pinion::mpi
