// Opens and reads files whose names came from a user, or from another file.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <span>
#include <string>

#include "base/result.h"
#include "base/system.h"

namespace pinion::report {

// Refuses a pipe or a device, which could block or never end.
inline Result<Descriptor> open_regular_file(const std::string& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) return Failure{std::strerror(errno)};
  if (!S_ISREG(status.st_mode)) return Failure{"not a regular file"};
  Descriptor file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (!file) return Failure{std::strerror(errno)};
  return file;
}

// Fills `space`, unless the file ends first. Returns how much it read.
inline Result<size_t> read_some(const Descriptor& file, std::span<char> space) {
  size_t filled = 0;
  while (filled < space.size()) {
    const ssize_t size = read(file.get(), space.data() + filled, space.size() - filled);
    if (size == 0) break;
    if (size < 0 && errno != EINTR) return Failure::from_errno("cannot read");
    if (size > 0) filled += size;
  }
  return filled;
}

}  // namespace pinion::report
