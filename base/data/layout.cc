#include "base/data/layout.h"

#include <cstring>
#include <type_traits>

namespace pinion {
namespace {

// Calls `copy(block, size)` for each block, with a constant size for the common element sizes so
// that the copy becomes a load and a store.
template <class Copy>
void copy_blocks(const Run& run, Copy copy) {
  const auto each_block = [&](auto size) {
    for (size_t i = 0; i < run.count; ++i) copy(pointer_to(run.address + i * run.stride), size);
  };
  switch (run.size) {
    case 4: return each_block(std::integral_constant<size_t, 4>());
    case 8: return each_block(std::integral_constant<size_t, 8>());
    case 16: return each_block(std::integral_constant<size_t, 16>());
    default: return each_block(run.size);
  }
}

}  // namespace

Range Strides::span() const {
  Range all{first, first + block};
  for (const auto [count, stride] : loops)
    (stride < 0 ? all.begin : all.end) += (count - 1) * stride;
  return all;
}

Layout::Ref Layout::of(const Strides& strides) {
  Ref layout = bytes(strides.block);
  for (size_t i = strides.loops.size(); i-- > 0;) {
    layout = repeat(layout, strides.loops[i].count, strides.loops[i].stride);
  }
  return layout;
}

std::optional<Strides> Layout::as_strides(uintptr_t base) const {
  Strides strides{base};
  size_t loops = 0;
  for (const Layout* level = this; level; level = level->pieces_[0].element.get()) {
    if (level->pieces_.size() != 1) return std::nullopt;
    const Piece& piece = level->pieces_[0];
    strides.first += piece.offset;
    strides.block = piece.size;
    if (piece.count == 1) continue;
    if (loops == strides.loops.size()) return std::nullopt;
    strides.loops[loops++] = {piece.count, piece.stride};
  }
  return strides;
}

Layout::Ref Layout::bytes(size_t size) {
  auto layout = std::make_shared<Layout>();
  layout->append(Piece{0, 1, 0, size, nullptr, 0});
  return layout;
}

Layout::Ref Layout::repeat(const Ref& element, size_t count, ptrdiff_t stride) {
  if (count == 1) return element;
  auto layout = std::make_shared<Layout>();
  layout->append(0, element, count, stride);
  return layout;
}

void Layout::append(ptrdiff_t offset, const Ref& element, size_t count, ptrdiff_t stride) {
  // Two nested strided loops become one if the outer stride continues the inner one.
  if (element->pieces_.size() == 1) {
    Piece inner = element->pieces_[0];
    if (inner.count == 1) inner.stride = stride;
    if (count == 1 || static_cast<ptrdiff_t>(inner.count) * inner.stride == stride) {
      inner.offset += offset;
      inner.count *= count;
      return append(inner);
    }
  }
  // A datatype that is built by adding one field at a time would give a tree as deep as the number
  // of its fields. Copying the pieces of an element that has few keeps the depth near the square
  // root of that number.
  if (count == 1 && element->pieces_.size() <= element->depth_) {
    for (Piece piece : element->pieces_) {
      piece.offset += offset;
      append(std::move(piece));
    }
    return;
  }
  append(Piece{offset, count, stride, element->size_, element, 0});
}

void Layout::append(Piece piece) {
  const size_t total = piece.count * piece.size;
  if (total == 0) return;
  if (!piece.element && piece.stride == static_cast<ptrdiff_t>(piece.size)) {
    piece.size = total;
    piece.count = 1;
  }
  if (piece.element) depth_ = std::max(depth_, piece.element->depth_ + 1);
  piece.position = size_;
  size_ += total;
  if (!pieces_.empty() && pieces_.back().is_block() && piece.is_block() &&
      pieces_.back().offset + static_cast<ptrdiff_t>(pieces_.back().size) == piece.offset) {
    pieces_.back().size += total;
  } else {
    pieces_.push_back(std::move(piece));
  }
}

ptrdiff_t Layout::first_offset() const {
  if (pieces_.empty()) return 0;
  const Piece& first = pieces_[0];
  return first.offset + (first.element ? first.element->first_offset() : 0);
}

std::optional<Run> Layout::as_run(uintptr_t base) const {
  if (pieces_.size() != 1 || pieces_[0].element) return std::nullopt;
  return Run{base + pieces_[0].offset, pieces_[0].size, pieces_[0].count, pieces_[0].stride};
}

// Two vectors of like blocks are copied block to block. Anything else passes through a buffer that
// stays in the nearest cache.
void Layout::copy_to(uintptr_t base, const Layout& target, uintptr_t target_base, size_t position,
                     size_t length) const {
  const std::optional<Run> from = as_run(base);
  const std::optional<Run> to = target.as_run(target_base);
  if (from && to && from->size == to->size && position % to->size == 0) {
    const size_t first = position / to->size;
    const Run some{from->address + first * from->stride, from->size, length / to->size,
                   from->stride};
    copy_blocks(some, [at = to->address + first * to->stride, stride = to->stride](
                          const std::byte* block, size_t size) mutable {
      std::memcpy(pointer_to(at), block, size);
      at += stride;
    });
    position += some.count * some.size;
    length -= some.count * some.size;
  }
  std::array<std::byte, 4 * kKiB> between;
  for (size_t step = 0; length > 0; position += step, length -= step) {
    step = std::min(length, between.size());
    pack(base, position, step, between.data());
    target.unpack(target_base, position, step, between.data());
  }
}

void Layout::pack(uintptr_t base, size_t position, size_t length, std::byte* packed) const {
  for_each_run(base, position, length, [&](const Run& run) {
    copy_blocks(run, [to = packed](const std::byte* block, size_t size) mutable {
      std::memcpy(to, block, size);
      to += size;
    });
    packed += run.count * run.size;
  });
}

void Layout::unpack(uintptr_t base, size_t position, size_t length, const std::byte* packed) const {
  for_each_run(base, position, length, [&](const Run& run) {
    copy_blocks(run, [from = packed](std::byte* block, size_t size) mutable {
      std::memcpy(block, from, size);
      from += size;
    });
    packed += run.count * run.size;
  });
}

}  // namespace pinion
