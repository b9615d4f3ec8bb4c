// One executable or library on disk, read with elfutils: which functions and lines are at an
// address.
#pragma once

#include <elfutils/libdwfl.h>

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/result.h"
#include "tools/pinion/report/frame.h"

namespace pinion::report {

class ObjectFile {
 public:
  // Separate debug files are found by build id or debuglink: beside the file, and under the
  // absolute `debug_folders`. Never on a server.
  static Result<std::unique_ptr<ObjectFile>> open(const std::string& path,
                                                  const std::vector<std::string>& debug_folders);
  ObjectFile() = default;
  ObjectFile(const ObjectFile&) = delete;
  ObjectFile& operator=(const ObjectFile&) = delete;
  ~ObjectFile() { dwfl_end(session_); }

  // Its bytes, or none.
  std::string build_id() const;

  // Innermost first: the inlined calls, then the function that holds them. Never empty. Only
  // `function`, `file`, `line` and `inlined` are set.
  std::vector<Frame> frames_at(uint64_t address);

 private:
  template <class T>
  struct Extent {
    uint64_t end;
    T what;
  };
  template <class T>
  using Extents = std::map<uint64_t, Extent<T>>;  // By their start.

  struct Unit {
    Dwarf_Die lines;  // With split debug information, the skeleton of `entries`.
    Dwarf_Die entries;
    Extents<Dwarf_Die> functions;  // Filled at first use.
  };

  void index();
  static void index_functions(Dwarf_Die parent, Extents<Dwarf_Die>& functions, int depth);

  std::string search_path_;
  char* search_path_pointer_ = nullptr;
  Dwfl_Callbacks callbacks_{};
  Dwfl* session_ = nullptr;
  Dwfl_Module* module_ = nullptr;

  // Own indices, since elfutils scans all symbols for each address, finds no unit without
  // .debug_aranges, which clang omits, and no function inside a Fortran module or procedure.
  bool indexed_ = false;
  Extents<const char*> symbols_;
  std::vector<Unit> units_;
  Extents<size_t> unit_numbers_;
  Dwarf_Addr dwarf_bias_ = 0;
};

}  // namespace pinion::report
