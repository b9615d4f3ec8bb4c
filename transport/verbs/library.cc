#include "transport/verbs/library.h"

#include <unistd.h>

#include "base/locked_memory.h"
#include "base/range.h"

namespace pinion::transport::verbs {

Result<const Library*> Library::load() {
  // In these two cases libibverbs could do nothing but print warnings.
  if (access("/dev/infiniband", F_OK) != 0) return Failure{"no RDMA device"};
  if (locked_memory_limit().value_or(SIZE_MAX) <= 32 * kKiB) {
    return Failure{"ulimit -l allows no locked memory"};
  }
  void* handle = dlopen("libibverbs.so.1", RTLD_NOW);
  if (handle == nullptr) return Failure{dlerror()};
  static const Library library{{handle}};
  if (library.missing) return Failure{std::string("libibverbs lacks ") + library.missing};
  return &library;
}

bool Library::fork_is_safe() const {
  auto* status = find<ibv_fork_status()>("ibv_is_fork_initialized");
  return status != nullptr && status() == IBV_FORK_UNNEEDED;
}

}  // namespace pinion::transport::verbs
