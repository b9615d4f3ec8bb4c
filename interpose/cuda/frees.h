// What the hooks on CUDA's frees do first: they end Pinion's registrations of that memory, so that
// the driver can really release it.
//
// Correct transfers do not depend on the hooks: a program can get round them, and the buffer id is
// compared before each use anyway. Their arguments are all machine words, so they need no CUDA
// header.
#pragma once

#include "interpose/release.h"

namespace pinion::interpose {

using Word = uintptr_t;

enum class Freed { kDeviceBlock, kPinnedBlock, kContext };

// For the length of a hook. The runtime's free calls the driver's, and only the outer one counts.
class Freeing {
 public:
  // The hooks do not know a block's size, and its first byte is enough to find it.
  Freeing(Freed what, Word address, const char* function) {
    if (depth_++ > 0) return;
    const Range block{address, address + 1};
    if (what == Freed::kDeviceBlock) before_release<Released::kDeviceBlock>(block, function);
    if (what == Freed::kPinnedBlock) before_release<Released::kPinnedBlock>(block, function);
    if (what == Freed::kContext) before_release<Released::kDevice>(Range::everything(), "a reset");
  }
  Freeing(const Freeing&) = delete;
  Freeing& operator=(const Freeing&) = delete;
  ~Freeing() { --depth_; }

 private:
  static inline constinit thread_local int depth_ = 0;
};

// For dlsym on a library's handle: what to give in place of `name` there. Null if nothing.
void* cuda_hook_for(void* handle, const char* name);

}  // namespace pinion::interpose
