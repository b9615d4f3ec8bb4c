// Names a return address from the process's own ELF files. Allocates nothing.
#pragma once

#include <array>
#include <climits>
#include <cstdint>

namespace pinion::check {

struct CodePlace {
  static CodePlace of(uintptr_t return_address);

  std::array<char, 256> function{};     // Empty if the file has no symbol for it.
  std::array<char, PATH_MAX> module{};  // Empty if no loaded object has the address.
  uintptr_t offset = 0;                 // Of the call itself, as addr2line takes it.
};

}  // namespace pinion::check
