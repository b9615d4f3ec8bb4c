// Where the bytes of a datatype lie in memory, in the order in which they are sent.
//
// A layout is a tree whose size follows the datatype's description, not its data: a vector of a
// million blocks is one piece. It needs no MPI call, so any thread can pack from any position.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "base/range.h"

namespace pinion {

// `count` blocks of `size` bytes, `stride` apart.
struct Run {
  uintptr_t address;
  size_t size;
  size_t count;
  ptrdiff_t stride;
};

// Blocks of one size, placed by nested loops, as in a vector or a subarray. Unlike a Layout it can
// be passed to another process.
struct Strides {
  struct Loop {
    size_t count = 1;
    ptrdiff_t stride = 0;
  };

  // From the lowest byte to the highest.
  Range span() const;

  uintptr_t first = 0;  // The address of the first block.
  size_t block = 0;
  std::array<Loop, 3> loops{};  // The outermost first.
};

class Layout {
 public:
  using Ref = std::shared_ptr<const Layout>;

  static Ref bytes(size_t size);

  // `count` copies of `element`, `stride` apart.
  static Ref repeat(const Ref& element, size_t count, ptrdiff_t stride);

  // The same blocks, at offsets from the first.
  static Ref of(const Strides& strides);
  // Nothing if the data at `base` is not that regular.
  std::optional<Strides> as_strides(uintptr_t base) const;

  // Adds `count` copies of `element`, `stride` apart, the first at `offset`.
  void append(ptrdiff_t offset, const Ref& element, size_t count = 1, ptrdiff_t stride = 0);

  // Makes room for about `pieces` calls of `append`.
  void reserve(size_t pieces) { pieces_.reserve(pieces); }

  // The bytes of data.
  size_t size() const { return size_; }

  size_t pieces() const { return pieces_.size(); }

  // Whether the data is a single block in memory order.
  bool contiguous() const {
    return pieces_.empty() || (pieces_.size() == 1 && pieces_[0].is_block());
  }

  // The offset of the first byte that is sent.
  ptrdiff_t first_offset() const;

  // Calls `visit(Run)`, in order, for bytes [position, position + length) of the data at `base`.
  template <class Visit>
  void for_each_run(uintptr_t base, size_t position, size_t length, Visit&& visit) const;

  void pack(uintptr_t base, size_t position, size_t length, std::byte* packed) const;
  void unpack(uintptr_t base, size_t position, size_t length, const std::byte* packed) const;
  // To the same bytes of other data.
  void copy_to(uintptr_t base, const Layout& target, uintptr_t target_base, size_t position,
               size_t length) const;

 private:
  struct Piece {
    ptrdiff_t offset;
    size_t count;
    ptrdiff_t stride;
    size_t size;      // Of one repetition.
    Ref element;      // Null for plain bytes.
    size_t position;  // Of the piece within the data.

    bool is_block() const { return !element && count == 1; }
  };

  void append(Piece piece);
  std::optional<Run> as_run(uintptr_t base) const;

  template <class Visit>
  static void visit_piece(const Piece& piece, uintptr_t base, size_t position, size_t length,
                          Visit& visit);

  std::vector<Piece> pieces_;
  size_t size_ = 0;
  // The depth of the tree below this layout, and so of the recursion that walks or frees it.
  size_t depth_ = 0;
};

template <class Visit>
void Layout::for_each_run(uintptr_t base, size_t position, size_t length, Visit&& visit) const {
  if (length == 0) return;
  auto piece = std::partition_point(pieces_.begin() + 1, pieces_.end(),
                                    [&](const Piece& next) { return next.position <= position; });
  for (position -= (--piece)->position; length > 0; ++piece, position = 0) {
    const size_t part = std::min(length, piece->count * piece->size - position);
    visit_piece(*piece, base, position, part, visit);
    length -= part;
  }
}

template <class Visit>
void Layout::visit_piece(const Piece& piece, uintptr_t base, size_t position, size_t length,
                         Visit& visit) {
  uintptr_t address = base + piece.offset;
  if (position > 0) {
    address += position / piece.size * piece.stride;
    position %= piece.size;
  }
  for (; length > 0; position = 0) {
    const size_t part = std::min(length, piece.size - position);
    size_t repetitions = 1;
    if (piece.element) {
      piece.element->for_each_run(address, position, part, visit);
    } else {
      if (part == piece.size && length > part) repetitions = length / part;
      visit(Run{address + position, part, repetitions, piece.stride});
    }
    address += repetitions * piece.stride;
    length -= repetitions * part;
  }
}

}  // namespace pinion
