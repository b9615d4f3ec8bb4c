#include "cuda/driver.h"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <string_view>

#include "base/loader/loaded_objects.h"
#include "base/log.h"
#include "cuda/driver_gpu.h"
#include "cuda/visible_gpus.h"

namespace pinion::cuda {
namespace {

// A reference to the loaded driver, which then stays loaded. Null if there is none.
void* open_loaded_driver() {
  std::string path;
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void* result) {
        const std::string_view name = object->dlpi_name;
        if (!name.substr(name.rfind('/') + 1).starts_with("libcuda.so")) return 0;
        *static_cast<std::string*>(result) = name;
        return 1;
      },
      &path);
  return path.empty() ? nullptr : dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
}

// A GPU that reaches pageable memory through the CPU's own page tables (ATS, as on GH200) does not
// use HMM. If the driver cannot answer, the result is true.
bool may_use_hmm(const Api& api, int ordinal) {
  CUdevice device = 0;
  if (api.get_device(&device, ordinal) != CUDA_SUCCESS) return true;
  const auto has = [&](CUdevice_attribute attribute, bool on_failure) {
    int value = 0;
    const CUresult result = call(api.device_attribute, &value, attribute, device);
    return result == CUDA_SUCCESS ? value != 0 : on_failure;
  };
  return has(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS, true) &&
         !has(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES, false);
}

}  // namespace

// Polls the loader's list. A hook on dlopen would be simpler, but dlopen would then search Pinion's
// run path in place of its caller's.
Gpu* Driver::search() {
  const LoaderMark::Moment before = LoaderMark::now();
  const uint64_t objects = objects_added();
  if (objects != objects_seen_.load(std::memory_order_acquire)) {
    adopt_loaded_driver();
    objects_seen_.store(objects, std::memory_order_release);
  }
  Gpu* found = known();
  if (found == nullptr) searched_.renew(before);
  return found;
}

void Driver::adopt_loaded_driver() {
  if (void* library = open_loaded_driver()) {
    // Never destroyed: programs call MPI from their own destructors.
    static auto* const gpu = new DriverGpu(library, order_);
    if (gpu->api().missing == nullptr) {
      gpu_.store(gpu, std::memory_order_release);
    } else {
      log(LogLevel::kInfo, "cuda: ignoring a driver that lacks %s", gpu->api().missing);
    }
    dlerror();  // Clears the error, so that the program's dlerror does not report it.
  }
}

// cuDriverGetVersion needs no cuInit, and tells the toolkit's stub of libcuda from a real driver.
bool Driver::usable() {
  if (gpu() == nullptr && dlopen("libcuda.so.1", RTLD_LAZY) == nullptr) dlerror();
  const auto* found = static_cast<DriverGpu*>(gpu());
  int version = 0;
  return found != nullptr && call(found->api().version, &version) != CUDA_ERROR_STUB_LIBRARY;
}

bool Driver::rules_out_hmm() {
  const auto* found = static_cast<DriverGpu*>(gpu());
  if (found == nullptr) return false;
  int devices = 0;
  const CUresult result = call(found->api().count_devices, &devices);
  if (result != CUDA_SUCCESS) return result == CUDA_ERROR_STUB_LIBRARY;
  for (int ordinal = 0; ordinal < devices; ++ordinal) {
    if (may_use_hmm(found->api(), ordinal)) return false;
  }
  return true;
}

bool Driver::may_come() { return gpu() != nullptr || access("/dev/nvidiactl", F_OK) == 0; }

// Before the program has chosen, this assumes the usual choice: the rank's number on the node,
// among the GPUs that it sees.
std::string Driver::likely_gpu(int local_rank) {
  auto* found = static_cast<DriverGpu*>(gpu());
  if (found == nullptr) return {};
  int devices = 0;
  if (call(found->api().count_devices, &devices) != CUDA_SUCCESS || devices == 0) {
    return guess_gpu("/proc/driver/nvidia/gpus", getenv("CUDA_VISIBLE_DEVICES"), local_rank);
  }
  cache::MemoryType type;
  CUdevice current = 0;
  type.ordinal =
      found->api().current_device(&current) == CUDA_SUCCESS ? current : local_rank % devices;
  return found->pci_address(type);
}

std::string Driver::describe() {
  auto* found = static_cast<DriverGpu*>(gpu());
  return found ? "a driver is loaded" + found->describe_fallbacks() : "no driver is loaded";
}

}  // namespace pinion::cuda
