// Copies between buffers that do not overlap.
#pragma once

#include <cstddef>
#include <cstring>

#include "base/range.h"

namespace pinion {

// From this size on, glibc's memcpy uses `rep movsb`, which on AMD processors is four times slower
// when the target lies a few bytes further into its page than the source. That is the case between
// a large malloc block and a shared-memory ring.
constexpr size_t kLongCopy = 2 * kKiB;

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

// Copies with non-temporal stores, which bypass the caches, where the processor has them. `to` must
// start a cache line, and have room for `size` rounded up to whole lines.
void copy_past_caches(std::byte* to, const std::byte* from, size_t size);
// Orders later stores after the non-temporal stores of `copy_past_caches`.
void end_copies_past_caches();

}  // namespace pinion
