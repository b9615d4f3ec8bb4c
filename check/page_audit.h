// Checks each hit of the registration cache by evidence that does not pass through invalidation:
// the releases that a hook saw, and the kernel's page map. The page map tells any process which
// pages are present, and their frame numbers only with CAP_SYS_ADMIN. Needs the engine's lock.
#pragma once

#include <fcntl.h>

#include <map>

#include "cache/registration_cache.h"
#include "check/finding.h"
#include "check/span_index.h"

namespace pinion::check {

class PageAudit final : public cache::Auditor {
 public:
  void on_pinned(const cache::Region& region) override;
  void on_unpinned(const cache::Region& region) override;
  bool approves(const cache::Region& region, Range buffer) override;

  static void prepare();
  // May run inside a hook, and needs no lock.
  static void before_release(Range range, const char* function);

  struct Pin {
    Site site;
    std::vector<uint64_t> page_map;
    SpanIndex<Pin>::Entry entry;
    // The lock of the SpanIndex covers these two.
    Range released;
    Site release;
  };

 private:
  // Empty if it cannot be read.
  std::vector<uint64_t> read_page_map(Range pages) const;

  Descriptor page_map_{open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC)};
  std::map<const cache::Region*, Pin> pins_;
};

}  // namespace pinion::check
