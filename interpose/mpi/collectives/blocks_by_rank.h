// The buffers of a collective that Pinion performs, checked and laid out.
#pragma once

#include "interpose/mpi/runtime/runtime.h"
#include "interpose/mpi/staging/call_buffers.h"

namespace pinion::mpi::PINION_ABI {

// False for a bad argument. `data` may be MPI_BOTTOM if a displacement is still to be added.
inline bool lay_out(Buffer& buffer, uintptr_t data, long long count, Datatype type,
                    bool is_displaced = false) {
  using Verdict = Datatypes::Verdict;
  const Verdict verdict = count < 0 || data == kInPlace
                              ? Verdict::kInvalid
                              : runtime->datatypes.describe(pointer_to(data), count, type, buffer);
  if (verdict == Verdict::kUnsupported) {
    fatal("a collective's datatype was made by a constructor that Pinion does not know");
  }
  return verdict == Verdict::kGood &&
         (buffer.size == 0 || is_displaced || buffer.first_address() != 0);
}

inline bool lay_out(Buffer& buffer, const Elements& elements) {
  return lay_out(buffer, elements.data.address, elements.count.value, elements.type);
}

// One side of a collective, as the block of each of `peers`.
template <class Side>
class BlocksByRank {
 public:
  BlocksByRank(const Side& side, int peers) : side_(side) {
    valid_ = peers == 0 || (side.counts.start && has_displacements() && has_types());
    for (int i = 0; valid_ && i < peers; ++i) {
      Buffer block;
      // With no elements, the type of one block of many may be anything.
      if (kTyped && side.counts[i] == 0) continue;
      valid_ = lay_out(block, side.data.address, side.counts[i], type_of(i), true);
      empty_ = empty_ && block.size == 0;
    }
    if (!kTyped && valid_ && !empty_) unit_ = runtime->datatypes.extent_of(type_of(0));
    for (int i = 0; valid_ && side.data.address == 0 && i < peers; ++i) {
      const Buffer block = (*this)(i);
      valid_ = block.size == 0 || block.first_address() != 0;
    }
  }

  bool valid() const { return valid_; }
  bool empty() const { return empty_; }

  Buffer operator()(int i) const {
    Buffer block;
    if (side_.counts[i] == 0) return block;
    runtime->datatypes.describe(pointer_to(side_.data.address), side_.counts[i], type_of(i), block);
    block.base += side_.displacements[i] * unit_;
    return block;
  }

 private:
  static constexpr bool kTyped = !std::is_same_v<Side, Blocks>;

  bool has_displacements() const {
    if constexpr (std::is_pointer_v<decltype(side_.displacements)>) {
      return side_.displacements != nullptr;
    } else {
      return side_.displacements.start != nullptr;
    }
  }

  bool has_types() const {
    if constexpr (kTyped) return side_.types != nullptr;
    return true;
  }

  Datatype type_of(int i) const {
    if constexpr (kTyped) {
      return side_.types[i];
    } else {
      return side_.type;
    }
  }

  const Side& side_;
  long long unit_ = 1;  // Of the displacements.
  bool valid_;
  bool empty_ = true;
};

// Where all blocks are alike.
template <>
class BlocksByRank<Elements> {
 public:
  BlocksByRank(const Elements& each, int peers) : valid_(peers == 0 || lay_out(first_, each)) {
    if (!valid_ || first_.size == 0) return;
    stride_ = each.count.value * runtime->datatypes.extent_of(each.type);
  }

  bool valid() const { return valid_; }
  bool empty() const { return first_.size == 0; }

  Buffer operator()(int i) const { return {first_.base + i * stride_, first_.size, first_.layout}; }

 private:
  Buffer first_;
  const bool valid_;
  long long stride_ = 0;
};

}  // namespace pinion::mpi::PINION_ABI
