// The memory of one message, seen as `size` bytes in sending order.
#pragma once

#include "base/data/copy.h"
#include "base/data/layout.h"

namespace pinion {

struct Buffer {
  uintptr_t base = 0;
  size_t size = 0;
  Layout::Ref layout;  // Null when the bytes are simply [base, base + size).

  static Buffer of(const void* start, size_t size) { return {address_of(start), size, nullptr}; }

  bool contiguous() const { return !layout; }
  uintptr_t first_address() const { return layout ? base + layout->first_offset() : base; }

  // Some bytes of this buffer, which must be contiguous.
  Buffer part(size_t position, size_t length) const { return {base + position, length, nullptr}; }

  // The same for any layout.
  Buffer slice(size_t position, size_t length) const {
    if (!layout) return part(position, length);
    auto some = std::make_shared<Layout>();
    layout->for_each_run(0, position, length, [&](const Run& run) {
      some->append(run.address, Layout::bytes(run.size), run.count, run.stride);
    });
    if (some->contiguous()) return {base + some->first_offset(), length, nullptr};
    return {base, length, std::move(some)};
  }

  void pack(size_t position, size_t length, std::byte* packed) const {
    if (layout) {
      layout->pack(base, position, length, packed);
    } else {
      copy_bytes(packed, pointer_to(base + position), length);
    }
  }

  void unpack(size_t position, size_t length, const std::byte* packed) const {
    if (layout) {
      layout->unpack(base, position, length, packed);
    } else {
      copy_bytes(pointer_to(base + position), packed, length);
    }
  }

  // To the same bytes of `target`.
  void copy_to(const Buffer& target, size_t position, size_t length) const {
    if (target.contiguous()) return pack(position, length, pointer_to(target.base + position));
    if (contiguous()) return target.unpack(position, length, pointer_to(base + position));
    layout->copy_to(base, *target.layout, target.base, position, length);
  }

  template <class Visit>
  void for_each_run(size_t position, size_t length, Visit&& visit) const {
    if (layout) {
      layout->for_each_run(base, position, length, visit);
    } else if (length > 0) {
      visit(Run{base + position, length, 1, 0});
    }
  }

  // From the lowest byte to the highest.
  Range span() const {
    Range all{UINTPTR_MAX, 0};
    for_each_run(0, size, [&](const Run& run) {
      const uintptr_t last = run.address + (run.count - 1) * run.stride;
      all = {std::min({all.begin, run.address, last}),
             std::max(all.end, std::max(run.address, last) + run.size)};
    });
    return all;
  }
};

}  // namespace pinion
