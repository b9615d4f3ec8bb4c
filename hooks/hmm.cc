#include "hooks/hmm.h"

#include <dirent.h>
#include <link.h>
#include <unistd.h>

#include <memory>
#include <string_view>

#include "base/system.h"

namespace pinion::hooks {
namespace {

bool exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

// A display controller of NVIDIA's that no kernel driver, such as nouveau or vfio-pci, has taken.
bool has_unclaimed_gpu(const std::string& folder) {
  const std::unique_ptr<DIR, int (*)(DIR*)> devices(opendir(folder.c_str()), closedir);
  while (const dirent* entry = devices ? readdir(devices.get()) : nullptr) {
    const std::string device = folder + "/" + entry->d_name;
    if (read_short_file(device + "/vendor").starts_with("0x10de") &&
        read_short_file(device + "/class").starts_with("0x03") && !exists(device + "/driver")) {
      return true;
    }
  }
  return false;
}

}  // namespace

// A module that is not loaded yet proves nothing: cuInit has nvidia-modprobe load it.
Hmm hmm_on_this_machine(const std::string& root) {
  const std::string modules = root + "/sys/module/";
  if (read_short_file(modules + "nvidia_uvm/parameters/uvm_disable_hmm").starts_with('Y')) {
    return Hmm::kDisabled;
  }
  const bool has_gpu = exists(modules + "nvidia") || exists(root + "/dev/nvidiactl") ||
                       exists(modules + "nvidia_uvm") ||
                       has_unclaimed_gpu(root + "/sys/bus/pci/devices");
  return has_gpu ? Hmm::kPossible : Hmm::kNoGpuFound;
}

bool DriverSearch::finds_driver() {
  struct Walk {
    DriverSearch& search;
    uint64_t objects;
  } walk{*this, objects_seen_};
  const auto visit = [](dl_phdr_info* object, size_t, void* state) -> int {
    auto& [search, objects] = *static_cast<Walk*>(state);
    objects = object->dlpi_adds;
    if (objects == search.objects_seen_) return 1;
    const std::string_view path = object->dlpi_name;
    search.found_ |= path.substr(path.rfind('/') + 1).starts_with("libcuda.so");
    return 0;
  };
  dl_iterate_phdr(visit, &walk);
  objects_seen_ = walk.objects;
  return found_;
}

}  // namespace pinion::hooks
