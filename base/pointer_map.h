// A hash map from a word to a non-null pointer, built for look-ups on every MPI call: open
// addressing, usually one multiplication and one cache line. It owns none of the values.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "base/range.h"

namespace pinion {

template <class T>
class PointerMap {
 public:
  T* find(uint64_t key) const { return slots_[position(key)].value; }

  size_t size() const { return size_; }

  // Replaces any value under `key`.
  void insert(uint64_t key, T* value) {
    if (2 * (size_ + 1) > slots_.size()) grow();
    Slot& slot = slots_[position(key)];
    if (!slot.value) ++size_;
    slot = {key, value};
  }

  // Returns the value that was removed, or null.
  T* erase(uint64_t key) {
    size_t at = position(key);
    T* erased = std::exchange(slots_[at].value, nullptr);
    if (!erased) return nullptr;
    --size_;
    // The rest of the cluster may have probed past this slot: place each entry again.
    for (at = (at + 1) & mask_; slots_[at].value; at = (at + 1) & mask_) {
      const Slot moved = std::exchange(slots_[at], {});
      slots_[position(moved.key)] = moved;
    }
    return erased;
  }

  template <class Visit>
  void for_each(Visit visit) const {
    for (const Slot& slot : slots_) {
      if (slot.value) visit(slot.value);
    }
  }

 private:
  struct Slot {
    uint64_t key = 0;
    T* value = nullptr;
  };

  // The slot that holds `key`, or the empty one where it belongs.
  size_t position(uint64_t key) const {
    size_t at = hash_bits(key, bits_);
    while (slots_[at].value && slots_[at].key != key) at = (at + 1) & mask_;
    return at;
  }

  void grow() {
    const auto old = std::exchange(slots_, std::vector<Slot>(size_t{1} << ++bits_));
    mask_ = slots_.size() - 1;
    for (const Slot& slot : old) {
      if (slot.value) slots_[position(slot.key)] = slot;
    }
  }

  int bits_ = 6;
  std::vector<Slot> slots_ = std::vector<Slot>(size_t{1} << bits_);
  size_t mask_ = slots_.size() - 1;
  size_t size_ = 0;
};

}  // namespace pinion
