#include "hooks/mappings.h"

#include <fcntl.h>
#include <sys/ioctl.h>

#include <array>
#include <cerrno>
#include <cinttypes>
#include <cstdio>
#include <optional>
#include <string>

#include "base/system.h"
#include "hooks/mapping_probe.h"

namespace pinion::hooks {
namespace {

// The kernel's struct procmap_query (Linux 6.11), which older headers lack.
struct MapQuery {
  static constexpr uint64_t kCoveringOrNext = 0x10;
  static constexpr uint64_t kWritable = 0x02;
  static constexpr uint64_t kAnyAccess = 0x07;
  static constexpr uint64_t kShared = 0x08;

  uint64_t size = sizeof(MapQuery);
  uint64_t query_flags = kCoveringOrNext;
  uint64_t query_address = 0;
  uint64_t start = 0;
  uint64_t end = 0;
  uint64_t flags = 0;
  uint64_t page_size = 0;
  uint64_t offset = 0;
  uint64_t inode = 0;
  uint32_t device_major = 0;
  uint32_t device_minor = 0;
  uint32_t name_size = 0;
  uint32_t build_id_size = 0;
  uint64_t name_address = 0;
  uint64_t build_id_address = 0;
};

bool ask(const Descriptor& maps, MapQuery& vma) {
  return ioctl(maps.get(), _IOWR('f', 17, MapQuery), &vma) == 0;
}

bool is_anonymous(const Descriptor& maps, const MapQuery& vma) {
  if (vma.inode == 0 && vma.device_major == 0 && vma.device_minor == 0) return true;
  std::array<char, kAnonymousHugePages.size() + 1> name{};
  MapQuery named{.query_address = vma.start,
                 .name_size = name.size(),
                 .name_address = address_of(name.data())};
  return vma.page_size > page_size() && ask(maps, named) && named.inode == vma.inode &&
         name.data() == kAnonymousHugePages;
}

// Asks for one mapping at a time with the PROCMAP_QUERY ioctl. Nothing if the kernel lacks it.
std::optional<std::vector<Vma>> query(const Descriptor& maps, Range range) {
  std::vector<Vma> found;
  while (!range.empty()) {
    MapQuery vma{.query_address = range.begin};
    if (!ask(maps, vma)) {
      return errno == ENOENT ? std::optional(found) : std::nullopt;
    }
    if (vma.start >= range.end) break;
    found.push_back({{vma.start, vma.end},
                     (vma.flags & MapQuery::kShared) == 0 && is_anonymous(maps, vma),
                     (vma.flags & MapQuery::kAnyAccess) != 0,
                     (vma.flags & MapQuery::kWritable) != 0,
                     (vma.flags & MapQuery::kShared) != 0});
    range.begin = vma.end;
  }
  return found;
}

std::optional<Vma> parse_line(const std::string& line) {
  Range range;
  std::array<char, 5> permissions{};
  unsigned major = 0;
  unsigned minor = 0;
  uint64_t inode = 0;
  if (sscanf(line.c_str(), "%" SCNxPTR "-%" SCNxPTR " %4s %*x %x:%x %" SCNu64, &range.begin,
             &range.end, permissions.data(), &major, &minor, &inode) != 6) {
    return std::nullopt;
  }
  const bool is_anonymous =
      (inode == 0 && major == 0 && minor == 0) ||
      line.substr(std::min(line.find('/'), line.size())) == kAnonymousHugePages;
  return Vma{range, permissions[3] == 'p' && is_anonymous,
             !std::string_view(permissions.data()).starts_with("---"), permissions[1] == 'w',
             permissions[3] == 's'};
}

// Visits the lines of `file` until `visit(line)` returns false.
template <class Visit>
void for_each_line(const Descriptor& file, Visit visit) {
  std::string text;
  std::array<char, 4096> chunk{};
  for (ssize_t got = 0; (got = read(file.get(), chunk.data(), chunk.size())) > 0;) {
    text.append(chunk.data(), got);
    size_t start = 0;
    for (size_t end = 0; (end = text.find('\n', start)) != std::string::npos; start = end + 1) {
      if (!visit(text.substr(start, end - start))) return;
    }
    text.erase(0, start);
  }
}

std::vector<Vma> read_listing(const Descriptor& maps, Range range) {
  std::vector<Vma> found;
  for_each_line(maps, [&](const std::string& line) {
    const auto vma = parse_line(line);
    if (!vma || vma->range.begin >= range.end) return false;
    if (vma->range.overlaps(range)) found.push_back(*vma);
    return true;
  });
  return found;
}

}  // namespace

std::vector<Vma> mappings_over(Range range) {
  const Descriptor maps(open("/proc/self/maps", O_RDONLY | O_CLOEXEC));
  if (!maps) return {};
  auto found = query(maps, range);
  return found ? std::move(*found) : read_listing(maps, range);
}

std::optional<Vma> mapping_at(uintptr_t address) {
  const Range byte{address, address + 1};
  const Descriptor maps(open("/proc/self/maps", O_RDONLY | O_CLOEXEC));
  if (!maps) return std::nullopt;
  auto found = query(maps, byte);
  if (!found) found = probe_mapping(address);
  if (!found) found = read_listing(maps, byte);
  return found->empty() ? std::nullopt : std::optional(found->front());
}

std::vector<Range> mappings_with_userfaultfd() {
  std::vector<Range> found;
  Range current;
  const Descriptor smaps(open("/proc/self/smaps", O_RDONLY | O_CLOEXEC));
  for_each_line(smaps, [&](const std::string& line) {
    if (const auto vma = parse_line(line)) current = vma->range;
    if (line.starts_with("VmFlags:") && line.find(" uw") != std::string::npos) {
      found.push_back(current);
    }
    return true;
  });
  return found;
}

}  // namespace pinion::hooks
