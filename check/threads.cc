#include "check/threads.h"

#include <sys/syscall.h>

#include <cinttypes>
#include <cstdio>
#include <filesystem>

#include "base/system.h"

namespace pinion::check {

std::set<pid_t> list_threads() {
  std::set<pid_t> threads;
  std::error_code failure;
  for (std::filesystem::directory_iterator entry("/proc/self/task", failure), end;
       !failure && entry != end; entry.increment(failure)) {
    threads.insert(std::atoi(entry->path().filename().c_str()));
  }
  return threads;
}

// The file has the number of the system call and its arguments. The fourth is a futex's time limit.
bool waits_for_other_threads(pid_t thread) {
  const std::string folder = "/proc/self/task/" + std::to_string(thread);
  long number = 0;
  uintptr_t limit = 0;
  const std::string call = read_short_file(folder + "/syscall");
  if (sscanf(call.c_str(), "%ld %*x %*x %*x %" SCNxPTR, &number, &limit) != 2) {
    return access(folder.c_str(), F_OK) != 0;
  }
  return number == SYS_futex && limit == 0;
}

}  // namespace pinion::check
