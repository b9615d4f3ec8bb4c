// Copies between buffers that do not overlap.
#pragma once

#include <cstddef>
#include <cstring>

#include "base/range.h"

namespace pinion {

// From here on glibc's memcpy uses `rep movsb`, which on AMD processors is four times slower when
// the target lies a few bytes further into its page than the source. A large malloc block and a
// ring do lie so.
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

// Copies to memory, past the caches where the processor can. `to` starts a cache line, and has room
// for whole ones.
void copy_past_caches(std::byte* to, const std::byte* from, size_t size);
// Orders later stores after those copies.
void end_copies_past_caches();

}  // namespace pinion
