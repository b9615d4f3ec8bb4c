#include "base/data/copy.h"

#include <array>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace pinion {
namespace {

// Copies whole cache lines if the processor has a better way than memcpy. Returns how many bytes it
// copied.
#if defined(__x86_64__)

template <bool past_caches>
[[gnu::target("avx2")]] void copy_with_avx2(std::byte* to, const std::byte* from, size_t size) {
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

template <bool past_caches>
size_t copy_lines(std::byte* to, const std::byte* from, size_t size) {
  if (!__builtin_cpu_supports("avx2")) return 0;
  size = round_down(size, kCacheLine);
  copy_with_avx2<past_caches>(to, from, size);
  return size;
}

#else

template <bool past_caches>
size_t copy_lines(std::byte*, const std::byte*, size_t) {
  return 0;
}

#endif

}  // namespace

void copy_long(std::byte* to, const std::byte* from, size_t size) {
  const size_t done = copy_lines<false>(to, from, size);
  if (done < size) std::memcpy(to + done, from + done, size - done);
}

void copy_past_caches(std::byte* to, const std::byte* from, size_t size) {
  size_t done = copy_lines<true>(to, from, size);
  if (done < size && size - done < kCacheLine) {
    std::array<std::byte, kCacheLine> last{};
    std::memcpy(last.data(), from + done, size - done);
    done += copy_lines<true>(to + done, last.data(), last.size());
  }
  if (done < size) std::memcpy(to + done, from + done, size - done);
}

void end_copies_past_caches() {
#if defined(__x86_64__)
  _mm_sfence();
#endif
}

}  // namespace pinion
