// Whether the preload will work on a program, found out without running it.
#pragma once

#include <optional>
#include <string>

#include "tools/pinion/children.h"

namespace pinion {

struct Obstacle {
  std::string cause;  // Follows the program's name, as in "is setuid, so ...".
  std::string remedy;
};

struct Prospect {
  std::optional<Obstacle> obstacle{};
  std::string mpi{};    // The library that it links, if any.
  std::string abi{};    // Of that library.
  std::string doubt{};  // Why nothing more can be said, if so.
};

// Of an executable or a shared library. A script may start anything, and so has no obstacle.
Prospect examine_program(const std::string& path, size_t seconds);

// The same, but it loads the program's MPI only if the symbols leave its ABI in doubt.
std::optional<Obstacle> obstacle_to(const std::string& path, size_t seconds);

// The MPI libraries under `prefix` unless that is empty, and then those of loaded modules, those
// beside each launcher on the path, and the system's.
Words installed_mpis(const std::string& prefix = "");

// Loads an MPI library in a child, and asks what Pinion would.
Prospect examine_mpi(const std::string& library, size_t seconds);

}  // namespace pinion
