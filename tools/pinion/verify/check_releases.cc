// Gives a buffer new pages at the same address, in each way that there is. A cache that misses that
// then sends from the old pages, or receives into them.

#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <cstring>

#include "base/system.h"
#include "tools/pinion/verify/checks.h"

namespace pinion::verify {
namespace {

// One half is sent, and the other received into.
constexpr size_t kHalf = 512 * kKiB;
constexpr size_t kBuffer = 2 * kHalf;

void* map_near(void* address, int more_flags = 0) {
  return mmap(address, kBuffer, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | more_flags,
              -1, 0);
}

// Each takes the old buffer, or null at first, and returns the new one.

void* renew_by_munmap(const World&, void* old) {
  if (old) munmap(old, kBuffer);
  return map_near(old);
}

void* renew_by_system_call(const World&, void* old) {
  if (old) syscall(SYS_munmap, old, kBuffer);
  return map_near(old);
}

void* renew_by_fixed_mmap(const World&, void* old) { return map_near(old, old ? MAP_FIXED : 0); }

void* renew_by_mremap(const World&, void* old) {
  if (old == nullptr) return map_near(nullptr);
  // The system call, since some MPIs replace the function by one that cannot move onto an address.
  return pointer_to(
      syscall(SYS_mremap, map_near(nullptr), kBuffer, kBuffer, MREMAP_MAYMOVE | MREMAP_FIXED, old));
}

void* renew_by_madvise(const World&, void* old) {
  if (old == nullptr) return map_near(nullptr);
  madvise(old, kBuffer, MADV_DONTNEED);
  return old;
}

void* renew_by_shmdt(const World&, void* old) {
  if (old) shmdt(old);
  const int segment = shmget(IPC_PRIVATE, kBuffer, 0600);
  void* buffer = shmat(segment, nullptr, 0);
  shmctl(segment, IPC_RMID, nullptr);
  return buffer;
}

// So large a block has a mapping of its own, which free returns to the system.
void* renew_by_free(const World&, void* old) {
  free(old);
  return malloc(64 * kMiB);
}

void* renew_by_free_mem(const World& world, void* old) {
  if (old) World::call("MPI_Free_mem", old);
  World::call("MPI_Alloc_mem", kBuffer, world.no_info, &old);
  return old;
}

struct Way {
  const char* name;
  void* (*renew)(const World&, void*);
};

constexpr std::array kWays = {Way{"munmap", renew_by_munmap},
                              Way{"munmap as a system call", renew_by_system_call},
                              Way{"a fixed mmap", renew_by_fixed_mmap},
                              Way{"mremap", renew_by_mremap},
                              Way{"madvise", renew_by_madvise},
                              Way{"shmdt", renew_by_shmdt},
                              Way{"free", renew_by_free},
                              Way{"MPI_Free_mem", renew_by_free_mem}};

}  // namespace

void check_releases(Step& step) {
  constexpr int kLives = 3;
  const World& world = step.world;
  for (const Way& way : kWays) {
    void* buffer = nullptr;
    for (int life = 0; life < kLives; ++life) {
      buffer = way.renew(world, buffer);
      if (world.sum(buffer == nullptr || buffer == MAP_FAILED) > 0) break;  // The system lacks it.
      void* in = static_cast<char*>(buffer) + kHalf;
      for (const int distance : world.distances()) {
        std::memcpy(buffer, step.next_message(kHalf).data(), kHalf);
        world.shift(distance, buffer, in, kHalf);
        step.expect_from(world.beside(-distance), in, kHalf, std::string("after ") + way.name);
      }
    }
  }
}

}  // namespace pinion::verify
