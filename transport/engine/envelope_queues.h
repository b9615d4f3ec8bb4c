// A queue for each envelope, of items that hold their own links. Finding, adding and removing take
// constant time, however many items and envelopes there are.
#pragma once

#include <vector>

#include "base/list.h"
#include "transport/engine/packets.h"

namespace pinion::transport {

// Which fields of an item's envelope name its queue. The others count as wildcards.
enum class Keyed { kBySourceAndTag, kBySource, kByTag, kByContext };

// A queue is a ring, and a table with open addressing points to the first item of each.
template <class Item, Link<Item> Item::*link, Keyed keyed>
class EnvelopeQueues {
 public:
  Item* front(const Envelope& envelope) const { return fronts_[slot_of(envelope)]; }

  // An item's neighbours in its ring. The item before the front is the back.
  static Item* before(const Item& item) { return (item.*link).previous; }
  static Item* after(const Item& item) { return (item.*link).next; }

  [[gnu::always_inline]] void push_back(Item& item) {
    Item*& first = fronts_[slot_of(item.envelope)];
    if (first != nullptr) {
      item.*link = {before(*first), first};
      (before(item)->*link).next = &item;
      (first->*link).previous = &item;
      return;
    }
    item.*link = {&item, &item};
    first = &item;
    if (++queues_ * kSlotsPerQueue > mask_) [[unlikely]]
      grow();
  }

  [[gnu::always_inline]] void remove(Item& item) { remove(item, slot_of(item.envelope)); }

  // Null if the queue is empty.
  [[gnu::always_inline]] Item* pop_front(const Envelope& envelope) {
    const size_t slot = slot_of(envelope);
    Item* first = fronts_[slot];
    if (first != nullptr) remove(*first, slot);
    return first;
  }

  // Visits every item, each queue from front to back.
  template <class Visit>
  void for_each(Visit visit) const {
    for (Item* first : fronts_) {
      for (Item* item = first; item; item = after(*item) == first ? nullptr : after(*item)) {
        visit(*item);
      }
    }
  }

 private:
  static constexpr size_t kSlotsPerQueue = 4;

  static uint64_t source_and_tag(const Envelope& envelope) {
    constexpr bool kHasSource = keyed == Keyed::kBySourceAndTag || keyed == Keyed::kBySource;
    constexpr bool kHasTag = keyed == Keyed::kBySourceAndTag || keyed == Keyed::kByTag;
    const uint64_t source = kHasSource ? static_cast<uint32_t>(envelope.source) : 0;
    return source << 32 | (kHasTag ? static_cast<uint32_t>(envelope.tag) : 0);
  }

  size_t home_of(const Envelope& envelope) const {
    return hash_bits(envelope.context + source_and_tag(envelope), bits_);
  }

  // The slot of that queue, or the empty one where it belongs.
  [[gnu::always_inline]] size_t slot_of(const Envelope& envelope) const {
    size_t slot = home_of(envelope);
    for (const Item* first; (first = fronts_[slot]) != nullptr; slot = (slot + 1) & mask_) {
      if (first->envelope.context == envelope.context &&
          source_and_tag(first->envelope) == source_and_tag(envelope)) {
        break;
      }
    }
    return slot;
  }

  [[gnu::always_inline]] void remove(Item& item, size_t slot) {
    const Link<Item> around = item.*link;
    if (around.next != &item) {
      (around.previous->*link).next = around.next;
      (around.next->*link).previous = around.previous;
      if (fronts_[slot] == &item) fronts_[slot] = around.next;
      return;
    }
    fronts_[slot] = nullptr;
    --queues_;
    if (fronts_[(slot + 1) & mask_] != nullptr) [[unlikely]]
      close_gap(slot);
  }

  // Moves back the queues that had probed past a slot which is now empty.
  [[gnu::noinline]] void close_gap(size_t gap) {
    for (size_t slot = (gap + 1) & mask_; fronts_[slot] != nullptr; slot = (slot + 1) & mask_) {
      const size_t probes = (slot - home_of(fronts_[slot]->envelope)) & mask_;
      if (probes < ((slot - gap) & mask_)) continue;
      fronts_[gap] = std::exchange(fronts_[slot], nullptr);
      gap = slot;
    }
  }

  [[gnu::noinline]] void grow() {
    const auto old = std::exchange(fronts_, std::vector<Item*>(size_t{1} << ++bits_));
    mask_ = fronts_.size() - 1;
    for (Item* first : old) {
      if (first != nullptr) fronts_[slot_of(first->envelope)] = first;
    }
  }

  int bits_ = 8;
  std::vector<Item*> fronts_ = std::vector<Item*>(size_t{1} << bits_);
  size_t mask_ = fronts_.size() - 1;
  size_t queues_ = 0;
};

}  // namespace pinion::transport
