#include "hooks/hmm.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <map>

namespace pinion::hooks {
namespace {

// For a machine with only these files, by path.
Hmm hmm_with(const std::map<std::string, std::string>& files) {
  const std::filesystem::path root = testing::TempDir() + "/machine";
  std::filesystem::remove_all(root);
  for (const auto& [path, text] : files) {
    std::filesystem::create_directories((root / path).parent_path());
    std::ofstream(root / path) << text << "\n";
  }
  return hmm_on_this_machine(root);
}

TEST(Hmm, OnlyTheModulesParameterRulesItOut) {
  const std::string parameter = "sys/module/nvidia_uvm/parameters/uvm_disable_hmm";
  EXPECT_EQ(hmm_with({}), Hmm::kNoGpuFound);
  EXPECT_EQ(hmm_with({{parameter, "N"}}), Hmm::kPossible);
  EXPECT_EQ(hmm_with({{parameter, "Y"}, {"dev/nvidiactl", ""}}), Hmm::kDisabled);
  EXPECT_EQ(hmm_with({{"sys/module/nvidia/version", "580"}}), Hmm::kPossible);
  EXPECT_EQ(hmm_with({{"dev/nvidiactl", ""}}), Hmm::kPossible);
}

TEST(Hmm, AGpuCountsBeforeItsModuleIsLoaded) {
  const std::string device = "sys/bus/pci/devices/0000:17:00.0/";
  const auto with_device = [&](const char* vendor, const char* kind, const char* file) {
    return hmm_with({{device + "vendor", vendor}, {device + "class", kind}, {device + file, ""}});
  };
  EXPECT_EQ(with_device("0x10de", "0x030200", "irq"), Hmm::kPossible);
  EXPECT_EQ(with_device("0x10de", "0x030200", "driver"), Hmm::kNoGpuFound);
  EXPECT_EQ(with_device("0x10de", "0x060400", "irq"), Hmm::kNoGpuFound);
  EXPECT_EQ(with_device("0x1a03", "0x030000", "irq"), Hmm::kNoGpuFound);
}

}  // namespace
}  // namespace pinion::hooks
