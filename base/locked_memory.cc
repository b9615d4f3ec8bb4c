#include "base/locked_memory.h"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

namespace pinion {
namespace {

// The kernel asks for the capability in the first user namespace, which has a fixed inode.
bool may_lock_any_amount() {
  constexpr ino_t kFirstUserNamespace = 0xEFFFFFFD;
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  struct stat own {};
  return syscall(SYS_capget, &header, sets.data()) == 0 &&
         (sets[CAP_TO_INDEX(CAP_IPC_LOCK)].effective & CAP_TO_MASK(CAP_IPC_LOCK)) != 0 &&
         (stat("/proc/self/ns/user", &own) != 0 || own.st_ino == kFirstUserNamespace);
}

}  // namespace

std::optional<size_t> locked_memory_limit() {
  rlimit locked{};
  if (getrlimit(RLIMIT_MEMLOCK, &locked) != 0 || locked.rlim_cur == RLIM_INFINITY ||
      may_lock_any_amount()) {
    return std::nullopt;
  }
  return locked.rlim_cur;
}

}  // namespace pinion
