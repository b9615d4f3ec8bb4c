// Copies between buffers that do not overlap.
#pragma once

#include <cstddef>
#include <cstring>

#include "base/range.h"

namespace pinion {

// From this size on, the choice of a routine matters.
constexpr size_t kLongCopy = 2 * kKiB;

// No one of them is the fastest on all processors, or for all places of the data. On a processor
// that lacks one, it is memcpy.
enum class CopyRoutine : uint8_t {
  kVectors,  // A loop of loads and stores.
  // x86's `rep movsb`. Some processors write whole lines with it without fetching them first.
  // Others are four times slower with it when the target lies a few bytes further into its page
  // than the source.
  kString,
  // Non-temporal stores. The target must start a cache line, and have room for whole lines.
  kPastCaches,
};

void copy_by(CopyRoutine routine, std::byte* to, const std::byte* from, size_t size);
// Orders later stores after those of CopyRoutine::kPastCaches.
void end_copies_past_caches();

// Copies through the caches, by the routine that has been the faster for such copies on this
// thread.
void copy_long(std::byte* to, const std::byte* from, size_t size);

inline void copy_bytes(std::byte* to, const std::byte* from, size_t size) {
  constexpr size_t kWord = sizeof(uint64_t);
  if (size >= kWord && size <= 2 * kWord) {  // The commonest message is not worth a call.
    std::memcpy(to, from, kWord);
    std::memcpy(to + size - kWord, from + size - kWord, kWord);
  } else if (size >= kLongCopy) {
    copy_long(to, from, size);
  } else if (size > 0) {  // The pointers of an empty copy may be null.
    std::memcpy(to, from, size);
  }
}

}  // namespace pinion
