#include "hooks/witnesses.h"

#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>

#include <cstdlib>

#include "hooks/large_blocks.h"
#include "hooks/mappings.h"
#include "hooks/releases.h"

namespace pinion::hooks {
namespace {

// Whether `witness` has reported `range`. Other threads' releases are dropped: nothing is cached
// yet.
bool reported(Range range, Release::Witness witness) {
  bool seen = false;
  releases.drain([&](const Release& release) {
    seen |= release.witness == witness && release.range.contains(range);
  });
  return seen;
}

// These proofs make their calls as the program would: the loader decides whose definition runs.

std::optional<Failure> prove_block_hooks() {
  void* (*volatile allocate)(size_t) = malloc;  // Or the compiler would drop the pair.
  void (*volatile deallocate)(void*) = free;
  announce_frees = true;
  void* block = allocate(LargeBlocks::kSmallest);
  const Range range = Range::of(block, LargeBlocks::kSmallest);
  deallocate(block);
  announce_frees = false;
  if (reported(range, Release::Witness::kSymbol)) return std::nullopt;
  return Failure{"another malloc comes before Pinion's hooks"};
}

template <class Call>
std::optional<Failure> prove_page_hook(const std::string& name, Call call) {
  const Mapping page = Mapping::anonymous(page_size());
  if (!page) return Failure::from_errno("mmap");
  call(page.data(), page.size());
  if (reported(page.range(), Release::Witness::kSymbol)) return std::nullopt;
  return Failure{"another " + name + " comes before Pinion's hooks"};
}

std::optional<Failure> prove_unmap_hook() {
  Range range;
  if (const Mapping page = Mapping::anonymous(page_size())) range = page.range();
  if (!range.empty() && reported(range, Release::Witness::kSymbol)) return std::nullopt;
  return Failure{"another munmap comes before Pinion's hooks"};
}

std::optional<Failure> prove_blind_spot_hooks() {
  const auto discard = [](void* page, size_t size) { madvise(page, size, MADV_DONTNEED); };
  // This shmat fails, since no segment has the id -1, but the hook announces the release first.
  const auto attach = [](void* page, size_t) { shmat(-1, page, SHM_REMAP); };
  auto failure = prove_page_hook("madvise", discard);
  return failure ? failure : prove_page_hook("shmat", attach);
}

std::optional<Failure> prove_kernel(KernelWitness& kernel) {
  std::byte* page = raw_map(page_size());
  if (page == nullptr) return Failure::from_errno("mmap");
  const Range range = Range::of(page, page_size());
  const auto seen = [&] {
    kernel.settle(std::chrono::seconds(1));
    return reported(range, Release::Witness::kKernel);
  };

  std::optional<Failure> failure;
  *page = std::byte{1};
  if (mappings_over(range).empty()) {
    failure = Failure{"cannot read /proc/self/maps"};
  } else if (!kernel.watch(range)) {
    failure = Failure::from_errno("userfaultfd in write-protect mode");
  }
  syscall(SYS_madvise, page, range.size(), MADV_DONTNEED);
  if (!failure && !seen()) failure = Failure{"userfaultfd missed a raw madvise"};
  raw_unmap(range);
  if (!failure && !seen()) failure = Failure{"userfaultfd missed a raw munmap"};
  return failure;
}

}  // namespace

Witnesses::Witnesses(std::optional<Failure> against_kernel)
    : kernel_failure_(std::move(against_kernel)) {
  listening = true;
  symbols_failure_ = prove_blind_spot_hooks();
  blind_spots_covered_ = !symbols_failure_;
  if (!symbols_failure_) symbols_failure_ = prove_block_hooks();
  if (!symbols_failure_) symbols_failure_ = prove_unmap_hook();

  if (kernel_failure_) return;
  auto kernel = KernelWitness::start();
  kernel_failure_ = kernel ? prove_kernel(**kernel) : kernel.failure();
  if (!kernel_failure_) kernel_ = std::move(*kernel);
}

Witnesses::~Witnesses() {
  listening = false;
  announce_frees = false;
}

}  // namespace pinion::hooks
