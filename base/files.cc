#include "base/files.h"

#include <sys/resource.h>
#include <sys/stat.h>

#include <array>
#include <cinttypes>
#include <climits>
#include <cstdio>

namespace pinion {

std::string hexadecimal(uint64_t number) {
  std::array<char, 17> digits{};
  snprintf(digits.data(), digits.size(), "%016" PRIx64, number);
  return digits.data();
}

bool make_folders(const std::string& path) {
  for (size_t slash = path.find('/', 1); slash != std::string::npos;
       slash = path.find('/', slash + 1)) {
    mkdir(path.substr(0, slash).c_str(), 0777);  // A failure that matters shows below.
  }
  return mkdir(path.c_str(), 0777) == 0 || errno == EEXIST;
}

bool write_whole(const Descriptor& file, size_t offset, std::span<const std::byte> bytes) {
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && offset + bytes.size() > limit.rlim_cur) {
    errno = EFBIG;
    return false;
  }
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t written = pwrite(file.get(), &bytes[done], bytes.size() - done, offset + done);
    if (written == 0) errno = ENOSPC;
    if (written <= 0 && errno != EINTR) return false;
    if (written > 0) done += written;
  }
  return true;
}

bool cut_file(const Descriptor& file, size_t size) { return ftruncate(file.get(), size) == 0; }

std::optional<std::string> mapped_file(uintptr_t address) {
  const std::unique_ptr<FILE, int (*)(FILE*)> maps(fopen("/proc/self/maps", "re"), fclose);
  std::array<char, size_t{2} * PATH_MAX> text{};
  while (maps && fgets(text.data(), text.size(), maps.get())) {
    char* rest = nullptr;
    const uintptr_t begin = strtoull(text.data(), &rest, 16);
    if (!Range{begin, strtoull(rest + 1, nullptr, 16)}.contains(address)) continue;
    const std::string_view line = text.data();
    const size_t path = line.find('/');
    if (path == std::string_view::npos) break;
    return std::string(line.substr(path, line.size() - path - 1));
  }
  return std::nullopt;
}

}  // namespace pinion
