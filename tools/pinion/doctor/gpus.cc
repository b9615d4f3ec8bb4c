// The checks of CUDA. The library never starts a driver, so here the probe plays the program.

#include <dlfcn.h>

#include <array>

#include "base/loader/symbols.h"
#include "tools/pinion/doctor/checks.h"
#include "tools/pinion/doctor/pair.h"
#include "tools/pinion/paths.h"
#include "tools/pinion/text.h"

namespace pinion::doctor {
namespace {

constexpr const char* kNoDriver = "no CUDA driver";
constexpr const char* kNoGpu = "no GPU is visible";

constexpr std::array kCudaRemedies = {
    Remedy{"built without", "Build Pinion again where the CUDA Toolkit is; CUDA_HOME names it."},
    Remedy{"stub", "Take the toolkit's stubs folder out of LD_LIBRARY_PATH."},
    Remedy{"too old", "Install a newer NVIDIA driver."},
    Remedy{"",
           "See that nvidia-smi works, that libcuda.so.1 matches the kernel's module, and that no "
           "other process holds the GPU exclusively."},
};

// Written out, so that a build without the toolkit can tell that it lacks something.
struct ProgramApi : Symbols {
  int (*init)(unsigned) = require<int(unsigned)>("cuInit");
  int (*count)(int*) = require<int(int*)>("cuDeviceGetCount");
  int (*device)(int*, int) = require<int(int*, int)>("cuDeviceGet");
  int (*name)(char*, int, int) = require<int(char*, int, int)>("cuDeviceGetName");
  int (*retain)(void**, int) = require<int(void**, int)>("cuDevicePrimaryCtxRetain");
  int (*enter)(void*) = require<int(void*)>("cuCtxSetCurrent");
  int (*allocate)(uint64_t*, size_t) = require<int(uint64_t*, size_t)>("cuMemAlloc_v2");
};

// Room for two long messages, on a GPU of this rank's own if there are two.
struct DeviceMemory {
  static Result<DeviceMemory> allocate(cuda::Driver& driver, int rank);

  std::optional<Failure> fill(const Buffer& buffer, int seed) const {
    const std::vector<std::byte> bytes = pattern(buffer.size, seed);
    return gpu->copy_now({cuda::Direction::kUnpack, type, buffer, 0, buffer.size,
                          cuda::Packed::on_host(bytes.data())});
  }

  std::optional<Failure> verify(const Buffer& buffer, int seed) const {
    std::vector<std::byte> bytes(buffer.size);
    auto failure = gpu->copy_now({cuda::Direction::kPack, type, buffer, 0, buffer.size,
                                  cuda::Packed::on_host(bytes.data())});
    if (!failure && bytes != pattern(buffer.size, seed)) return Failure{"wrong bytes came back"};
    return failure;
  }

  cuda::Gpu* gpu;
  uintptr_t address;
  cache::MemoryType type;
  std::string description;
};

Result<DeviceMemory> DeviceMemory::allocate(cuda::Driver& driver, int rank) {
  constexpr int kErrorStubLibrary = 34;
  constexpr int kErrorNoDevice = 100;
  void* library = dlopen("libcuda.so.1", RTLD_LAZY);
  if (library == nullptr) {
    const std::string cause = dlerror();
    return Failure{cause.starts_with("libcuda.so.1: cannot open") ? kNoDriver : cause};
  }
  const ProgramApi api{{library}};
  if (api.missing) return Failure{formatted("the driver is too old: it lacks %s", api.missing)};
  int count = 0;
  int error = api.init(0);
  if (error == 0) error = api.count(&count);
  if (error == kErrorStubLibrary) return Failure{"libcuda.so.1 is the toolkit's stub"};
  if (error == kErrorNoDevice || (error == 0 && count == 0)) return Failure{kNoGpu};
  if (error != 0) return Failure{formatted("cuInit failed with error %d", error)};
  if (driver.gpu() == nullptr) {
    const bool left_out = mentions(driver.describe(), "built without");
    return Failure{left_out ? "Pinion was built without CUDA" : "the driver is too old"};
  }
  int device = 0;
  void* context = nullptr;
  uint64_t address = 0;
  std::array<char, 128> name{};
  error = api.device(&device, rank % count);
  if (error == 0) error = api.name(name.data(), name.size() - 1, device);
  if (error == 0) error = api.retain(&context, device);
  if (error == 0) error = api.enter(context);
  if (error == 0) error = api.allocate(&address, 2 * kLongMessage);
  if (error != 0) return Failure{formatted("allocating on the GPU failed with error %d", error)};
  const cache::MemoryType type = driver.gpu()->query(address);
  if (!type.device) return Failure{"the driver calls device memory host memory"};
  return DeviceMemory{driver.gpu(), address, type, formatted("%s (1 of %d)", name.data(), count)};
}

// The paths that could not be taken, as "; no PATH (CAUSE)" each.
std::string fallbacks_of(cuda::Driver& driver) {
  const std::string sentence = driver.describe();
  return sentence.substr(std::min(sentence.find(';'), sentence.size()));
}

Answer copy_scattered() {
  constexpr size_t kBlock = 64;
  constexpr size_t kBlocks = 256;
  cuda::Driver driver;
  auto memory = DeviceMemory::allocate(driver, 0);
  if (!memory) return memory.failure();
  const Buffer scattered{memory->address, kBlock * kBlocks,
                         Layout::repeat(Layout::bytes(kBlock), kBlocks, 2 * kBlock)};
  if (auto failure = memory->fill(scattered, 0)) return *failure;
  if (auto failure = memory->verify(scattered, 0)) return *failure;
  return "packed and copied memory of " + memory->description + fallbacks_of(driver);
}

// Passes a message between the devices of two ranks, which should count in `counter`.
Finding check_device_path(const char* check, LaneName lane, const Counter& counter,
                          const char* remedy, const Settings& settings) {
  const Answer fallback = on_pair(lane, settings, [&](Rank& rank) -> Answer {
    auto memory = DeviceMemory::allocate(rank.driver, rank.self());
    if (!memory) return memory.failure();
    const Buffer out = Buffer::of(pointer_to(memory->address), kLongMessage);
    const Buffer in = Buffer::of(pointer_to(memory->address + kLongMessage), kLongMessage);
    if (auto failure = memory->fill(out, rank.self())) return *failure;
    if (auto failure = rank.swap(out, in, memory->type)) return *failure;
    if (auto failure = memory->verify(in, rank.other())) return *failure;
    const std::string causes = fallbacks_of(rank.driver);
    const bool direct = counter.value() > 0 && causes.empty();
    return direct ? "" : "messages pass through host memory" + causes;
  });
  if (!fallback) {
    const std::string& cause = fallback.failure().reason;
    return {check, Status::kFailed, cause, remedy_for(cause, kCudaRemedies)};
  }
  if (!(*fallback).empty()) return {check, Status::kLimited, *fallback, remedy};
  return {check, Status::kOk, "two processes passed a message from device to device"};
}

}  // namespace

Finding check_cuda(const Settings& settings) {
  const Answer done = in_child(copy_scattered, settings.seconds);
  if (done && !mentions(*done, "; no ")) return {"cuda", Status::kOk, *done};
  if (done) {
    return {"cuda", Status::kLimited, *done,
            "Install the driver's PTX compiler, libnvidia-ptxjitcompiler.so.1, and unset "
            "CUDA_DISABLE_PTX_JIT."};
  }
  const std::string& cause = done.failure().reason;
  const bool kernel_has_gpu = !matching_paths("/dev/nvidia[0-9]*").empty();
  if (cause == kNoGpu || (cause == kNoDriver && !kernel_has_gpu)) {
    return {"cuda", Status::kAbsent, cause};
  }
  const Status status =
      mentions(cause, "stub") && !kernel_has_gpu ? Status::kAbsent : Status::kFailed;
  return {"cuda", status, cause, remedy_for(cause, kCudaRemedies)};
}

Finding check_cuda_ipc(const Settings& settings) {
  return check_device_path("cuda-ipc", LaneName::kShm, counters.bytes_device_ipc,
                           "Let the ranks of a node see all of its GPUs, share the IPC namespace "
                           "of a container, and leave 40 MiB of each GPU free.",
                           settings);
}

Finding check_gpudirect(const Settings& settings) {
  return check_device_path("gpudirect", LaneName::kVerbs, counters.bytes_device_direct,
                           "For dma-buf, use NVIDIA's open kernel modules on Linux 5.12 or later; "
                           "or load nvidia-peermem. The GPU and the adapter must both offer it, "
                           "and share a PCI switch: PINION_VERBS_DEVICE names another adapter.",
                           settings);
}

}  // namespace pinion::doctor
