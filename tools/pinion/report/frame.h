// A place in the code, by name, and whether it is the program's own.
#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace pinion::report {

struct Frame {
  std::string function;  // Empty without a symbol.
  std::string file;      // Empty without debug information.
  unsigned line = 0;
  std::string module;   // Empty if the address lay in none.
  uint64_t offset = 0;  // Of the return address, as the module's own symbols count.
  bool inlined = false;
  bool own = false;

  // The function, or else the module and the offset.
  std::string name() const;
  // "step at halo.c:42", or as much of that as is known.
  std::string describe() const;
  // "halo.c:42", for a frame with a file.
  std::string source_line() const;
};

using Stack = std::vector<const Frame*>;  // Innermost first.

// A frame as the statistics and the findings of the checks have it.
struct RecordedFrame {
  std::string module;  // Its path, byte for byte.
  uint64_t modified;   // The file's time, in seconds.
  uint64_t offset;     // Of the call itself.
  std::string function;

  auto operator<=>(const RecordedFrame&) const = default;  // NOLINT(modernize-use-nullptr)
};

using RecordedStack = std::vector<RecordedFrame>;

// Whether the symbol encodes a scope, as those of C++ and of Fortran's modules do.
bool is_mangled(std::string_view symbol);
// The name as the source spells it, without the suffixes of a compiler's clones.
std::string demangled(std::string_view symbol);

// False for the code of an MPI, a network stack or a language's runtime, in their libraries or from
// their headers.
bool is_own(const Frame& frame);

}  // namespace pinion::report
