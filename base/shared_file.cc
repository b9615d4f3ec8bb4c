#include "base/shared_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

namespace pinion {

Result<SharedFile> SharedFile::create(const char* name) {
  Descriptor file(memfd_create(name, MFD_CLOEXEC));
  return file ? of(std::move(file)) : Failure::from_errno("memfd_create");
}

Result<SharedFile> SharedFile::of(Descriptor file) {
  struct stat status {};
  if (fchmod(file.get(), S_IRUSR | S_IWUSR) != 0 || fstat(file.get(), &status) != 0) {
    return Failure::from_errno("fchmod");
  }
  const FileAddress address{getpid(), file.get(), status.st_dev, status.st_ino};
  return SharedFile{std::move(file), address};
}

bool FileAddress::is_of(const Descriptor& file) const {
  struct stat status {};
  return fstat(file.get(), &status) == 0 && status.st_dev == device && status.st_ino == inode;
}

Result<Descriptor> FileAddress::open() const {
  const std::string path = "/proc/" + std::to_string(pid) + "/fd/" + std::to_string(fd);
  // Opening some other file, such as a device, could have effects.
  const Descriptor found(::open(path.c_str(), O_PATH | O_CLOEXEC));
  if (!found) return Failure::from_errno(path.c_str());
  if (!is_of(found)) return Failure{path + " is not that rank's shared memory"};
  Descriptor file(::open(path.c_str(), O_RDWR | O_CLOEXEC));
  if (!file) return Failure::from_errno(path.c_str());
  if (!is_of(file)) return Failure{path + " has been replaced"};
  return file;
}

}  // namespace pinion
