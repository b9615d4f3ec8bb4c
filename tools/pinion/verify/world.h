// MPI for a program that was built without one. The library is opened at run time, and each
// argument is passed as a word, which holds a handle of any ABI.
#pragma once

#include <dlfcn.h>

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/result.h"

namespace pinion::verify {

using Handle = uintptr_t;

class World {
 public:
  // Loads the library and initialises MPI.
  static Result<World> join(const std::string& library);

  // Errors are fatal. The look-up is the global one, which finds Pinion's function if it is there.
  template <class... Arguments>
  struct Function {
    void operator()(Arguments... arguments) const {
      reinterpret_cast<int (*)(decltype(word(arguments))...)>(address)(word(arguments)...);
    }

    void* address;
  };
  template <class... Arguments>
  static auto bound(const char* name, Arguments... arguments) {
    return [=, function = Function<Arguments...>{dlsym(RTLD_DEFAULT, name)}] {
      function(arguments...);
    };
  }
  template <class... Arguments>
  static void call(const char* name, Arguments... arguments) {
    bound(name, arguments...)();
  }

  // The rank at that distance in a ring.
  int beside(int distance) const { return (rank + size + distance) % size; }
  // How far apart the ranks of a ring are that together cover the pairs within and between nodes.
  std::vector<int> distances() const;
  int node_count() const;
  // The rank's number among those of its node.
  int local_rank() const;

  // Sends to the rank at `distance`, and receives from the opposite one.
  void shift(int distance, const void* out, void* in, int bytes) const;
  int sum(int value) const;
  // A barrier that leaves the core to others.
  void rest() const;

  int rank = 0;
  int size = 0;
  std::vector<uint64_t> nodes;  // By rank. Those of one node have the same number.
  size_t handle_size = 0;       // In an array of requests.
  Handle comm = 0;
  Handle byte = 0;
  Handle integer = 0;
  Handle add = 0;
  Handle no_info = 0;
  Handle no_status = 0;
  int any_source = 0;

 private:
  template <class T>
  static uintptr_t word(T value) {
    if constexpr (std::is_pointer_v<T> || std::is_null_pointer_v<T>) {
      return reinterpret_cast<uintptr_t>(value);
    } else {
      return static_cast<uintptr_t>(value);
    }
  }
};

}  // namespace pinion::verify
