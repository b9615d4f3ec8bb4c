// The MPI library that the program has loaded, by linking or by dlopen.
#pragma once

#include <optional>
#include <string>

namespace pinion::mpi {

enum class Abi { kOpenMpi, kMpich, kUnknown };

// The first definition that was loaded after Pinion, and now stays loaded. Null if there is none.
void* next_definition(const char* name);

class HostLibrary {
 public:
  static std::optional<HostLibrary> find();

  Abi abi() const;
  const std::string& path() const { return path_; }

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
