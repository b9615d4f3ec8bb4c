// The driver in a build without the CUDA Toolkit.

#include "cuda/driver.h"

namespace pinion::cuda {

bool Driver::present() { return false; }

cache::MemoryType Driver::query(uintptr_t) { return {}; }

std::optional<Failure> Driver::copy_to_host(const cache::MemoryType&, const Buffer&, size_t,
                                            std::byte*) {
  return Failure{describe()};
}

std::optional<Failure> Driver::copy_to_device(const cache::MemoryType&, const Buffer&, size_t,
                                              const std::byte*) {
  return Failure{describe()};
}

std::string Driver::describe() { return "built without CUDA"; }

}  // namespace pinion::cuda
