#include "base/scheduling.h"

#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>

namespace pinion {
namespace {

// The kernel's `struct sched_attr`, which glibc declares only from 2.41 on.
struct Attributes {
  uint32_t size = sizeof(Attributes);
  uint32_t policy = SCHED_OTHER;
  uint64_t flags = 0;
  int32_t nice = 0;
  uint32_t priority = 0;
  uint64_t runtime = 0;
  uint64_t deadline = 0;
  uint64_t period = 0;
};

void allow_every_core() {
  cpu_set_t all;
  CPU_ZERO(&all);
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) CPU_SET(cpu, &all);
  sched_setaffinity(0, sizeof all, &all);  // The kernel keeps those of the process's cpuset.
}

}  // namespace

void run_promptly_when_woken() {
  const int policy = sched_getscheduler(0);
  if (policy == SCHED_FIFO || policy == SCHED_RR) {
    // A real-time thread is preempted only by one of higher priority. If this thread may not raise
    // its priority, it runs as an ordinary thread on any core.
    sched_param parameters{};
    sched_getparam(0, &parameters);
    ++parameters.sched_priority;
    if (sched_setscheduler(0, policy, &parameters) == 0) return;
    allow_every_core();
  }
  // From Linux 6.12 on, a thread that wakes preempts one with a longer time slice. The default is
  // at least 700 µs. A much shorter one would end in the middle of a long copy. Older kernels
  // ignore the field.
  constexpr uint64_t kSlice = 650'000;  // Nanoseconds.
  Attributes attributes{.nice = getpriority(PRIO_PROCESS, 0), .runtime = kSlice};
  syscall(SYS_sched_setattr, 0, &attributes, 0);
}

}  // namespace pinion
