// Tells the checks, the trace and the caches that memory is about to go. Every hook on a call that
// releases memory comes here, and this table says who hears of what:
//
// clang-format off
//                 checks     trace          caches
//   kHeapBlock    the block  a release      if they rely on the hooks, or under PINION_DEREG=free
//   kSharedBlock  the block  a release      under PINION_DEREG=free
//   kMpiBlock     the block  a block's end  -
//   kPoolBlock    -          -              always
//   kPinnedBlock  the block  -              always
//   kDeviceBlock  the block  -              those of device memory
//   kDevice       -          -              those of device memory
//   kUnmapped     the pages  a release      always
//   kDiscarded    the pages  a release      always
// clang-format on
#pragma once

#include "cache/device_regions.h"
#include "check/checking.h"
#include "hooks/releases.h"
#include "trace/journal.h"
#include "trace/recorder.h"

namespace pinion::interpose {

enum class Released {
  kHeapBlock,    // From malloc. The range is empty unless it is one of hooks::large_blocks.
  kSharedBlock,  // From malloc, in the shared heap, which reports when its pages go.
  kMpiBlock,     // From MPI_Alloc_mem, pooled or not. Reported only while calls are observed.
  kPoolBlock,    // From MPI_Alloc_mem's pool. Reported only under PINION_DEREG=free.
  kPinnedBlock,  // From cudaMallocHost.
  kDeviceBlock,
  kDevice,  // All memory of a GPU's context.
  kUnmapped,
  kDiscarded,  // The mapping stays, but may get other pages.
};

// `function` is a literal. `for_checks` is the block as far as it is known, which may be more than
// `range`. The kinds that libc's hooks report take no lock and allocate nothing.
template <Released what>
void before_release(Range range, const char* function, Range for_checks) {
  using enum Released;
  using Kind = hooks::Release::Kind;
  if constexpr (what == kUnmapped || what == kDiscarded) {
    if (check::is_running()) check::before_pages_go(range, function);
    trace::note_release(range, what == kUnmapped ? trace::Reason::kUnmap : trace::Reason::kDiscard);
    return hooks::announce(range, what == kUnmapped ? Kind::kUnmap : Kind::kDiscard);
  }
  if (what != kPoolBlock && what != kDevice && check::is_running() && for_checks.begin != 0) {
    check::before_block_goes(for_checks, function);
  }
  if constexpr (what == kHeapBlock || what == kSharedBlock) {
    trace::note_release(range, trace::Reason::kFree);
    const auto& wanted = what == kHeapBlock ? hooks::announce_frees : hooks::announce_shared_frees;
    if (wanted.load(std::memory_order_relaxed)) hooks::announce(range, Kind::kDiscard);
  } else if constexpr (what == kMpiBlock) {
    if (trace::Recorder* recorder = trace::recorder())
      recorder->remove_block(pointer_to(range.begin));
  } else if constexpr (what == kPoolBlock || what == kPinnedBlock) {
    hooks::announce(range, Kind::kDiscard);
  } else if constexpr (what == kDeviceBlock || what == kDevice) {
    cache::DeviceRegions::forget(range);
  }
}

template <Released what>
void before_release(Range range, const char* function) {
  before_release<what>(range, function, range);
}

}  // namespace pinion::interpose
