#include "trace/stack_table.h"

#include <algorithm>
#include <bit>

#include "base/range.h"

namespace pinion::trace {
namespace {

constexpr int kLengthBits = 8;
constexpr size_t kMostProbes = 32;

}  // namespace

Stack StackTable::intern(Frames frames) {
  if (frames.empty()) return Stack::kNone;
  uint64_t hash = 0;
  for (const uintptr_t address : frames) hash = std::rotl(hash, 9) + address;
  uint32_t own = 0;
  for (size_t probe = 0; probe < kMostProbes; ++probe) {
    const size_t at = (scramble(hash) + probe) % kCapacity;
    const auto stack = static_cast<Stack>(at + 1);
    if (uint32_t vacant = 0; places_[at].load(std::memory_order_acquire) == vacant) {
      if (own == 0) {
        const size_t start = used_.fetch_add(frames.size());
        if (start + frames.size() > kWords) break;
        std::copy(frames.begin(), frames.end(), &words_[start]);
        own = start << kLengthBits | frames.size();
      }
      if (places_[at].compare_exchange_strong(vacant, own)) return stack;
    }
    if (std::ranges::equal(frames, frames_of(stack))) return stack;
  }
  return Stack::kNone;
}

Frames StackTable::frames_of(Stack stack) const {
  if (stack == Stack::kNone) return {};
  const uint32_t place = places_[static_cast<size_t>(stack) - 1].load(std::memory_order_acquire);
  return {&words_[place >> kLengthBits], place % (1U << kLengthBits)};
}

}  // namespace pinion::trace
