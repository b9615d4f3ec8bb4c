#include "base/data/copy.h"

#include <array>
#include <bit>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include "base/chooser.h"
#include "base/system.h"

namespace pinion {
namespace {

#if defined(__x86_64__)

// `size` is a number of whole lines.
template <bool past_caches>
[[gnu::target("avx2")]] void copy_lines(std::byte* to, const std::byte* from, size_t size) {
  for (size_t at = 0; at < size; at += kCacheLine) {
    const auto* source = reinterpret_cast<const __m256i*>(from + at);
    auto* target = reinterpret_cast<__m256i*>(to + at);
    const __m256i low = _mm256_loadu_si256(source);
    const __m256i high = _mm256_loadu_si256(source + 1);
    if constexpr (past_caches) {
      _mm256_stream_si256(target, low);
      _mm256_stream_si256(target + 1, high);
    } else {
      _mm256_storeu_si256(target, low);
      _mm256_storeu_si256(target + 1, high);
    }
  }
}

// Returns how many bytes it has copied.
size_t copy_most(CopyRoutine routine, std::byte* to, const std::byte* from, size_t size) {
  if (routine == CopyRoutine::kString) {
    size_t left = size;
    asm volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(left) : : "memory");
    return size;
  }
  if (!__builtin_cpu_supports("avx2")) return 0;
  const size_t lines = round_down(size, kCacheLine);
  if (routine == CopyRoutine::kVectors) {
    copy_lines<false>(to, from, lines);
    return lines;
  }
  copy_lines<true>(to, from, lines);
  if (lines < size) {
    std::array<std::byte, kCacheLine> last{};
    std::memcpy(last.data(), from + lines, size - lines);
    copy_lines<true>(to + lines, last.data(), last.size());
  }
  return size;
}

#else

size_t copy_most(CopyRoutine, std::byte*, const std::byte*, size_t) { return 0; }

#endif

// The copies of one order of size whose two ends are aligned alike, or those whose ends are not.
struct CopyClass {
  Chooser<CopyRoutine, 2> chooser;
  uint32_t unsampled = 0;  // Copies.
};

}  // namespace

void copy_by(CopyRoutine routine, std::byte* to, const std::byte* from, size_t size) {
  const size_t done = copy_most(routine, to, from, size);
  if (done < size) std::memcpy(to + done, from + done, size - done);
}

void end_copies_past_caches() {
#if defined(__x86_64__)
  _mm_sfence();
#endif
}

void copy_long(std::byte* to, const std::byte* from, size_t size) {
  // A shorter copy is still in the store buffer when it returns, so its time would mean nothing.
  constexpr size_t kLeastTimed = 8 * kKiB;
  constexpr size_t kBytesPerSample = 128 * kKiB;
  if (size < kLeastTimed) return copy_by(CopyRoutine::kVectors, to, from, size);

  // By powers of eight.
  static constinit thread_local std::array<std::array<CopyClass, 2>, 3> classes{};
  const size_t order = std::min<size_t>((std::bit_width(size / kLeastTimed) - 1) / 3, 2);
  const bool alike = (address_of(to) - address_of(from)) % kCacheLine == 0;
  auto& [chooser, unsampled] = classes[order][alike];
  if (++unsampled * size < kBytesPerSample) return copy_by(chooser.best(), to, from, size);

  const CopyRoutine routine = chooser.pick(std::exchange(unsampled, 0));
  const Clock::time_point start = Clock::now();
  copy_by(routine, to, from, size);
  chooser.note(routine, cost_of(size, Clock::now() - start));
}

}  // namespace pinion
