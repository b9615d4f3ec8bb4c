// The check of device buffers, through the CUDA driver's own interface.

#include <numeric>

#include "base/system.h"
#include "tools/pinion/paths.h"
#include "tools/pinion/text.h"
#include "tools/pinion/verify/checks.h"

namespace pinion::verify {
namespace {

// True on success.
template <class... Arguments>
bool call_driver(const char* name, Arguments... arguments) {
  auto* function = reinterpret_cast<int (*)(Arguments...)>(dlsym(RTLD_DEFAULT, name));
  return function != nullptr && function(arguments...) == 0;
}

bool start_gpu(int local_rank) {
  int count = 0;
  int device = 0;
  void* context = nullptr;
  return dlopen("libcuda.so.1", RTLD_NOW | RTLD_GLOBAL) != nullptr && call_driver("cuInit", 0U) &&
         call_driver("cuDeviceGetCount", &count) && count > 0 &&
         call_driver("cuDeviceGet", &device, local_rank % count) &&
         call_driver("cuDevicePrimaryCtxRetain", &context, device) &&
         call_driver("cuCtxSetCurrent", context);
}

class DeviceBuffer {
 public:
  explicit DeviceBuffer(size_t size) : size_(size) { call_driver("cuMemAlloc_v2", &address, size); }
  DeviceBuffer(const DeviceBuffer&) = delete;
  DeviceBuffer& operator=(const DeviceBuffer&) = delete;
  ~DeviceBuffer() { call_driver("cuMemFree_v2", address); }

  void write(const void* bytes) const {
    call_driver("cuMemcpyHtoD_v2", address, bytes, size_);
    call_driver("cuCtxSynchronize");
  }
  void read(void* bytes) const { call_driver("cuMemcpyDtoH_v2", bytes, address, size_); }

  void* address = nullptr;

 private:
  const size_t size_;
};

// The buffers are new each time, and usually at the addresses of the last ones.
void pass_between_devices(Step& step, int distance, size_t size) {
  const World& world = step.world;
  const DeviceBuffer out(size);
  const DeviceBuffer in(size);
  for (const auto& [from_device, to_device] :
       {std::pair{true, true}, {true, false}, {false, true}}) {
    const Bytes sent = step.next_message(size);
    Bytes received(size);
    out.write(sent.data());
    world.shift(distance, from_device ? out.address : sent.data(),
                to_device ? in.address : received.data(), size);
    if (to_device) in.read(received.data());
    step.expect_from(world.beside(-distance), received.data(), size,
                     formatted("from %s to %s memory", from_device ? "GPU" : "host",
                               to_device ? "GPU" : "host"));
  }
}

void reduce_on_devices(Step& step, size_t count) {
  const World& world = step.world;
  const DeviceBuffer out(count * sizeof(int));
  const DeviceBuffer in(count * sizeof(int));
  std::vector<int> values(count, 3);
  out.write(values.data());
  World::call("MPI_Allreduce", out.address, in.address, count, world.integer, world.add,
              world.comm);
  in.read(values.data());
  step.expect(values == std::vector<int>(count, 3 * world.size),
              formatted("in MPI_Allreduce of %zu integers on the GPU", count));
}

}  // namespace

void check_device(Step& step) {
  const World& world = step.world;
  if (variable("PINION_STATS").empty()) return step.skip("the host MPI alone may not take them");
  if (const int with_gpu = world.sum(start_gpu(world.local_rank())); with_gpu < world.size) {
    return step.skip(with_gpu == 0 ? "no rank has a GPU" : "some ranks have no GPU");
  }
  for (size_t size = 8; size <= 8 * kMiB; size *= 4) {
    for (const int distance : world.distances()) pass_between_devices(step, distance, size + 1);
    if (size <= kMiB) reduce_on_devices(step, size / sizeof(int));
  }
}

}  // namespace pinion::verify
