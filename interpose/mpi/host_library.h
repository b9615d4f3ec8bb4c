// The MPI library that the program has loaded, by linking or by dlopen.
#pragma once

#include <optional>
#include <string>

namespace pinion::mpi {

enum class Abi { kOpenMpi, kMpich, kUnknown };

class HostLibrary {
 public:
  static std::optional<HostLibrary> find();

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
  HostLibrary(void* handle, std::string path) : handle_(handle), path_(std::move(path)) {}
  bool defines(const char* name) const;

  void* handle_;
  std::string path_;
};

}  // namespace pinion::mpi
