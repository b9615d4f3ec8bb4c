#include "hooks/mapping_probe.h"

#include <sys/auxv.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <array>
#include <cerrno>
#include <cinttypes>
#include <cstdio>

#include "base/system.h"

namespace pinion::hooks {
namespace {

// mremap refuses a range that is not within one mapping with EFAULT. Asked to grow any other in
// place and into the main thread's stack, it refuses with ENOMEM, or EAGAIN for locked pages. So it
// tells the bounds of a mapping, and changes nothing.
class Prober {
 public:
  bool is_within_one(Range pages) {
    if (pages.begin >= pages.end || pages.end >= stack_) return false;
    syscall(SYS_mremap, pages.begin, pages.size(), stack_ + page_size() - pages.begin, 0);
    is_sure_ = is_sure_ && (errno == ENOMEM || errno == EAGAIN || errno == EFAULT);
    return errno != EFAULT;
  }

  Range mapping_around(Range page) {
    const size_t above = most_bytes([&](size_t more) {
      return Range{page.begin, page.end + more};
    });
    const size_t below = most_bytes([&](size_t more) {
      return Range{page.begin - more, page.end};
    });
    return {page.begin - below, page.end + above};
  }

  bool is_whole_mapping(Range pages) {
    return is_within_one(pages) && !is_within_one({pages.begin - page_size(), pages.end}) &&
           !is_within_one({pages.begin, pages.end + page_size()});
  }

  bool is_sure_of(Range pages) const { return is_sure_ && pages.end + page_size() < stack_; }

 private:
  template <class Widen>
  size_t most_bytes(Widen widened) {
    size_t step = page_size();
    while (is_sure_ && is_within_one(widened(step))) step *= 2;
    size_t bytes = 0;
    for (step /= 2; is_sure_ && step >= page_size(); step /= 2) {
      if (is_within_one(widened(bytes + step))) bytes += step;
    }
    return bytes;
  }

  const uintptr_t stack_ = round_down(getauxval(AT_RANDOM), page_size());
  bool is_sure_ = true;
};

// Kernels before 6.0 charge the growth for a moment before they refuse it. Under strict overcommit
// another process could meet that.
bool can_probe() {
  static const bool can = access("/proc/self/map_files", F_OK) == 0 &&
                          !read_short_file("/proc/sys/vm/overcommit_memory").starts_with('2');
  return can;
}

// /proc/self/map_files has a link for each mapping of a file, which every shared mapping is. It has
// none at all once the main thread has exited, and then /proc/self/exe is gone too.
std::optional<bool> has_file(Range mapping) {
  std::array<char, 64> path{};
  std::snprintf(path.data(), path.size(), "/proc/self/map_files/%" PRIxPTR "-%" PRIxPTR,
                mapping.begin, mapping.end);
  char first = 0;
  if (readlink(path.data(), &first, 1) >= 0) return true;
  if (errno == ENOENT && readlink("/proc/self/exe", &first, 1) >= 0) return false;
  return std::nullopt;
}

std::optional<bool> is_readable(uintptr_t address) {
  char byte = 0;
  const iovec here{&byte, 1};
  const iovec there{pointer_to(address), 1};
  if (syscall(SYS_process_vm_readv, getpid(), &here, 1, &there, 1, 0) == 1) return true;
  return errno == EFAULT ? std::optional(false) : std::nullopt;
}

}  // namespace

std::optional<std::vector<Vma>> probe_mapping(uintptr_t address) {
  if (!can_probe()) return std::nullopt;
  Prober prober;
  const Range page = Range{address, address + 1}.rounded_out(page_size());
  const bool is_mapped = prober.is_within_one(page);
  if (!prober.is_sure_of(page)) return std::nullopt;
  if (!is_mapped) return std::vector<Vma>();

  const Range mapping = prober.mapping_around(page);
  const auto file = has_file(mapping);
  // Another thread may have changed the bounds meanwhile, and the link would then have another
  // name.
  if (!file || !prober.is_whole_mapping(mapping) || !prober.is_sure_of(mapping))
    return std::nullopt;
  const auto readable = *file ? true : is_readable(address);
  if (!readable) return std::nullopt;
  return std::vector<Vma>{{mapping, !*file, *readable, false}};
}

}  // namespace pinion::hooks
