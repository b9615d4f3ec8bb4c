#include "base/copy.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace pinion {
namespace {

// Copies whole cache lines if the processor has a better way than memcpy. Returns their bytes.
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
  if constexpr (past_caches) _mm_sfence();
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

template <bool past_caches>
void copy(std::byte* to, const std::byte* from, size_t size) {
  const size_t done = copy_lines<past_caches>(to, from, size);
  if (done < size) std::memcpy(to + done, from + done, size - done);
}

}  // namespace

void copy_long(std::byte* to, const std::byte* from, size_t size) { copy<false>(to, from, size); }

void copy_past_caches(std::byte* to, const std::byte* from, size_t size) {
  copy<true>(to, from, size);
}

}  // namespace pinion
