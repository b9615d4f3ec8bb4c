// The ELF objects of the process, and which of them the trace has been told of. Not thread-safe.
#pragma once

#include <map>
#include <string>

#include "trace/trace_file.h"

namespace pinion::trace {

// The path of the executable. Empty if it is not known.
std::string program_path();

class Modules {
 public:
  // Catches up with the loader; cheap when that has done nothing. True if another object has taken
  // the place of one that `describe` has met.
  bool refresh();

  // Writes the object at `address` to `file`, unless it has been written already. An object that
  // has been unloaded stays known until another takes its addresses.
  void describe(uintptr_t address, TraceFile& file);

 private:
  struct Module {
    Range range;
    uintptr_t bias = 0;
    std::string name;  // The loader's.
    std::string build_id;
    std::string path;
    bool described = false;
  };

  bool add(Module module);

  std::map<uintptr_t, Module> by_end_;
  uint64_t loads_ = 0;
};

}  // namespace pinion::trace
