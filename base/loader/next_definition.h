// The function to which a hook passes a call on: the one that the loader would have given that
// caller without Pinion. A process can hold several libraries with the same symbols, in scopes of
// their own, and a library several versions of one symbol.
#pragma once

#include <array>
#include <mutex>

#include "base/loader/elf_image.h"

namespace pinion {

// The next definition for the code at `caller`. Without a version in `symbol`, it uses the version
// that the caller's object imports. After a tail call `caller` may see no definition; it then gets
// the first that was loaded after Pinion. The result stays loaded, and is null if there is none.
void* next_definition(Symbol symbol, const void* caller);

// Caches the result of `next_definition` for each call site.
class NextDefinition {
 public:
  explicit constexpr NextDefinition(Symbol symbol) : symbol_(symbol) {}

  void* for_caller(const void* caller);

 private:
  static constexpr int kSiteBits = 6;

  struct Site {
    const void* caller;
    void* function;
  };

  Symbol symbol_;
  std::mutex mutex_;
  std::array<Site, size_t{2} << kSiteBits> sites_{};  // Two for each hash.
};

}  // namespace pinion
