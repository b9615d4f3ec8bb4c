// Half-open address ranges and page arithmetic. Everything here may run inside a hook.
#pragma once

#include <sys/auxv.h>

#include <cstddef>
#include <cstdint>

namespace pinion {

constexpr size_t kKiB = 1024;
constexpr size_t kMiB = 1024 * kKiB;
constexpr size_t kGiB = 1024 * kMiB;
constexpr size_t kCacheLine = 64;

inline size_t page_size() { return getauxval(AT_PAGESZ); }

// `unit` is a power of two.
constexpr uintptr_t round_down(uintptr_t value, size_t unit) { return value & ~(unit - 1); }
constexpr uintptr_t round_up(uintptr_t value, size_t unit) {
  return round_down(value + unit - 1, unit);
}

// Spreads `key` over `bits` bits, for tables indexed by address or handle.
constexpr size_t hash_bits(uint64_t key, int bits) {
  return (key * 0x9e3779b97f4a7c15) >> (64 - bits);
}

// A one-to-one mapping that leaves no pattern in a series of keys: the finaliser of SplitMix64.
constexpr uint64_t scramble(uint64_t x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

inline uintptr_t address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }
inline std::byte* pointer_to(uintptr_t address) { return reinterpret_cast<std::byte*>(address); }

struct Range {
  uintptr_t begin = 0;
  uintptr_t end = 0;

  static Range of(const void* start, size_t size) {
    return {address_of(start), address_of(start) + size};
  }
  static constexpr Range everything() { return {0, UINTPTR_MAX}; }

  size_t size() const { return end - begin; }
  bool empty() const { return end <= begin; }
  bool contains(uintptr_t address) const { return begin <= address && address < end; }
  bool contains(Range other) const { return begin <= other.begin && other.end <= end; }
  bool overlaps(Range other) const { return begin < other.end && other.begin < end; }
  Range rounded_out(size_t unit) const { return {round_down(begin, unit), round_up(end, unit)}; }
  bool operator==(const Range&) const = default;
};

}  // namespace pinion
