// The MPI library that the program has loaded, by linking or by dlopen.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/loader/scopes.h"

namespace pinion::mpi {

// The implementations of MPI, each with those that descend from it.
enum class Family { kOpenMpi, kMpich, kUnknown };
enum class Abi { kOpenMpi, kMpich, kStandard, kUnknown };

// Symbols that only those MPIs define. MPICH's build with the standard ABI has only the last.
constexpr const char* kMarkOfOpenMpi = "ompi_mpi_comm_world";
constexpr const char* kMarkOfMpich = "MPIR_Dup_fn";
constexpr const char* kMarkOfStandardMpich = "MPII_Comm_get_attr";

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

  Family family() const { return family_; }
  bool is_of_known_family() const { return family_ != Family::kUnknown; }
  // kUnknown also for the standard ABI of any MPI but MPICH.
  Abi abi() const;
  // Whether it has version 1 of the standard ABI of MPI 5.
  bool has_standard_abi() const { return standard_version() == 1; }
  const std::string& path() const { return path_; }

  bool was_initialized() const;
  // Whether it says that it takes CUDA device pointers by itself.
  bool takes_cuda() const;

  // The library's own definition, never Pinion's or a tool's. Null if it has none.
  void* function(const char* name) const;

  // A global variable. The program may hold a copy, and then that is the one in use.
  void* variable(const char* name) const;

 private:
  NativeLibrary(std::string path, Family family) : path_(std::move(path)), family_(family) {}
  static std::vector<NativeLibrary> find_first(size_t count);
  int standard_version() const;

  std::string path_;
  Family family_;
  void* handle_ = nullptr;
};

}  // namespace pinion::mpi
