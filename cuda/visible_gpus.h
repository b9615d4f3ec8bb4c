// Which GPU a rank will use, guessed without the driver.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

#include "base/system.h"

namespace pinion::cuda {

// `folder` has a folder for each GPU, named by its PCI address. `visible` is CUDA_VISIBLE_DEVICES,
// a list of numbers or of UUIDs, or null. GPUs of one model are numbered by their addresses.
inline std::string guess_gpu(const std::filesystem::path& folder, const char* visible,
                             int local_rank) {
  std::error_code unknown;
  std::vector<std::filesystem::path> gpus;
  for (const auto& entry : std::filesystem::directory_iterator(folder, unknown)) {
    gpus.push_back(entry.path());
  }
  std::ranges::sort(gpus);
  if (gpus.empty()) return {};
  if (visible == nullptr) return gpus[local_rank % gpus.size()].filename();

  std::string_view name = visible;
  for (int skipped = local_rank % (std::ranges::count(name, ',') + 1); skipped > 0; --skipped) {
    name.remove_prefix(name.find(',') + 1);
  }
  name = name.substr(0, name.find(','));
  for (size_t i = 0; i < gpus.size(); ++i) {
    const bool is_named = name.starts_with("GPU-")
                              ? read_short_file(gpus[i] / "information").find(name) != name.npos
                              : name == std::to_string(i);
    if (is_named) return gpus[i].filename();
  }
  return {};
}

}  // namespace pinion::cuda
