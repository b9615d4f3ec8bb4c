#include "check/access.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

#include "hooks/mappings.h"

namespace pinion::check {
namespace {

// Tests access with MADV_POPULATE_READ or MADV_POPULATE_WRITE (Linux 5.14), and returns 0 or errno.
// That is far cheaper than listing the mappings, but it faults every page in.
int populate(Range pages, bool writing) {
  constexpr int kPopulateRead = 22;
  constexpr int kPopulateWrite = 23;
  const int advice = writing ? kPopulateWrite : kPopulateRead;
  return syscall(SYS_madvise, pages.begin, pages.size(), advice) == 0 ? 0 : errno;
}

}  // namespace

std::optional<Obstacle> find_obstacle(const Footprint& footprint, bool writing) {
  constexpr size_t kMostPopulated = 256 * kKiB;
  Range rest = footprint.span();
  if (rest.size() <= kMostPopulated && populate(rest.rounded_out(page_size()), writing) == 0) {
    return std::nullopt;
  }
  const std::vector<hooks::Vma> mappings = hooks::mappings_over(rest);
  if (mappings.empty() && access("/proc/self/maps", R_OK) != 0) return std::nullopt;
  for (const hooks::Vma& vma : mappings) {
    if (footprint.overlaps({rest.begin, vma.range.begin})) return {{rest.begin, "not mapped"}};
    const Range part{std::max(rest.begin, vma.range.begin), std::min(rest.end, vma.range.end)};
    rest.begin = part.end;
    if (!footprint.overlaps(part)) continue;
    if (!vma.accessible) return {{part.begin, "protected"}};
    if (writing && !vma.writable) return {{part.begin, "read-only"}};
    const Range last = Range{part.end - 1, part.end}.rounded_out(page_size());
    if (!vma.private_anonymous && footprint.overlaps(last) && populate(last, writing) == EFAULT) {
      return {{std::max(last.begin, part.begin), "beyond the end of its file"}};
    }
  }
  if (footprint.overlaps(rest)) return {{rest.begin, "not mapped"}};
  return std::nullopt;
}

}  // namespace pinion::check
