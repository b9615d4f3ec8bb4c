#include "hooks/mapping_probe.h"

#include <gtest/gtest.h>
#include <sys/mman.h>

#include "base/system.h"

namespace pinion::hooks {
namespace {

TEST(MappingProbe, AgreesWithTheKernelOnEveryMapping) {
  const size_t page = page_size();
  const Mapping area = Mapping::anonymous(100 * page);
  ASSERT_EQ(mprotect(area.data() + 3 * page, 37 * page, PROT_NONE), 0);
  ASSERT_NE(mmap(area.data() + 50 * page, 9 * page, PROT_READ | PROT_WRITE,
                 MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
            MAP_FAILED);
  if (!probe_mapping(area.range().begin)) GTEST_SKIP() << "this system does not allow the probe";

  const std::vector<Vma> listed =
      mappings_over({area.range().begin + 3 * page, area.range().begin + 59 * page});
  ASSERT_EQ(listed.size(), 3);
  for (const Vma& vma : listed) {
    for (const uintptr_t address :
         {vma.range.begin, vma.range.begin + 5 * page + 7, vma.range.end - 1}) {
      const Vma probed = probe_mapping(address).value().at(0);
      EXPECT_EQ(probed.range, vma.range);
      EXPECT_EQ(probed.private_anonymous, vma.private_anonymous);
      EXPECT_EQ(probed.accessible, vma.accessible);
    }
  }
  EXPECT_FALSE(
      probe_mapping(reinterpret_cast<uintptr_t>(&probe_mapping)).value().at(0).private_anonymous);
  EXPECT_TRUE(probe_mapping(16 * page).value().empty());
}

}  // namespace
}  // namespace pinion::hooks
