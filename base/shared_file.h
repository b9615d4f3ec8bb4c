// A file without a name, which the user's other processes on the node can open through /proc.
// It vanishes with its last user, so a killed job leaves nothing behind.
#pragma once

#include "base/result.h"
#include "base/system.h"

namespace pinion {

// How another process of the node finds such a file.
struct FileAddress {
  bool is_of(const Descriptor& file) const;
  // For a process of the same PID namespace.
  Result<Descriptor> open() const;

  int32_t pid = 0;
  int32_t fd = -1;
  uint64_t device = 0;
  uint64_t inode = 0;
};

struct SharedFile {
  // An empty memfd.
  static Result<SharedFile> create(const char* name);
  static Result<SharedFile> of(Descriptor file);

  Descriptor file;
  FileAddress address;
};

}  // namespace pinion
