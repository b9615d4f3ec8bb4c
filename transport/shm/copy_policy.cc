#include "transport/shm/copy_policy.h"

#include <bit>

#include "base/tools_present.h"

namespace pinion::transport::shm {
namespace {

// Timing a copy holds its packet back for about 100 ns.
constexpr size_t kBytesPerSample = 64 * kKiB;
// A copy of fewer bytes may still be in the store buffer when it returns, so its time needs a
// fence.
constexpr size_t kLeastLongCopy = 8 * kKiB;

// The factors below are in hundredths.
constexpr uint64_t kSame = 100;

// How much faster a long copy past the caches must be, to be chosen. There are two reasons. The
// reader then has to fetch the data from memory. And a trial understates the speed of ordinary
// stores, which take twice their usual time on lines that went past the caches in the ring's last
// lap.
constexpr uint64_t kHandicap = 250;
// A trial overstates the cost of shuttles, whose lines are in the cache only once both ranks use
// them.
constexpr uint64_t kShuttleBonus = 67;
// The reader's time for lines from memory, as a multiple of the writer's.
constexpr uint64_t kReadFromMemory = 175;

// The extra cost of a direct transfer of new data of which the sender writes half: that half is the
// slower one, and ends up in the cache of the sender's core.
constexpr uint64_t kWithWrite = 150;

// How much faster than the receiver's read a write past the caches must be, to be chosen: the
// receiver then has to fetch the data from memory. A trial overstates the cost of reading unchanged
// data, which would be in the reader's cache.
constexpr uint64_t kWriteHandicap = 130;
constexpr uint64_t kUnchangedHandicap = 300;

constexpr size_t kLeastLongMessage = 32 * kKiB;

size_t order_of(size_t size, size_t least, size_t orders) {
  return std::min<size_t>(std::bit_width(size / least / 2), orders - 1);
}

size_t case_of(size_t size, bool unchanged) {
  return 2 * (size < 128 * kKiB ? 0 : size < 2 * kMiB ? 1 : 2) + unchanged;
}

// Scattered data is gathered in the cache first, unless the routine is the plain one.
void pack_by(CopyRoutine routine, const Buffer& payload, size_t position, size_t size,
             std::byte* to) {
  if (payload.contiguous()) {
    copy_by(routine, to, pointer_to(payload.base + position), size);
  } else if (routine == CopyRoutine::kVectors) {
    payload.pack(position, size, to);
  } else {
    alignas(kCacheLine) std::array<std::byte, 4 * kKiB> packed;
    for (size_t done = 0; done < size; done += packed.size()) {
      const size_t step = std::min(packed.size(), size - done);
      payload.pack(position + done, step, packed.data());
      copy_by(routine, to + done, packed.data(), step);
    }
  }
  if (routine == CopyRoutine::kPastCaches) end_copies_past_caches();
}

}  // namespace

bool StorePolicy::pack(const Buffer& payload, size_t position, size_t size, std::byte* to,
                       std::byte* shuttle) {
  Order& order =
      (payload.contiguous() ? contiguous_
                            : scattered_)[order_of(size, kLeastSize, contiguous_.size())];
  auto& [chooser, unsampled] = order;
  const bool timed = (unsampled += size) >= kBytesPerSample;
  Way way = timed ? chooser.pick(std::exchange(unsampled, 0) / size) : chooser.best();
  if (way == kShuttle && shuttle == nullptr) way = chooser.best_before(kShuttle);

  const Clock::time_point start = timed ? Clock::now() : Clock::time_point();
  way == kShuttle ? payload.pack(position, size, shuttle)
                  : pack_by(static_cast<CopyRoutine>(way), payload, position, size, to);
  if (timed) {
    if (size < kLeastLongCopy) std::atomic_thread_fence(std::memory_order_seq_cst);
    const bool handicapped = way == kPastCaches && size >= kLeastLongCopy && payload.contiguous();
    const uint64_t factor = handicapped ? kHandicap : way == kShuttle ? kShuttleBonus : kSame;
    chooser.note(way, cost_of(size, Clock::now() - start) * factor / kSame);
  }
  return way == kShuttle;
}

// The ring takes the time of both cores. A cross-memory call has a cost that its own time does not
// show: it leaves the program's lines in the reader's cache, and to change the data the program
// must take them back. That costs what ordinary stores into the ring do.
Cost StorePolicy::break_even(bool unchanged) const {
  const auto& chooser = contiguous_.back().chooser;
  const Way way = chooser.best_before(kShuttle);  // A long message soon runs out of shuttles.
  const Cost writer = chooser.cost(way);
  const bool past_caches = way == kPastCaches;
  const Cost ring = 2 * (past_caches ? writer * kReadFromMemory / kHandicap : writer);
  return unchanged ? ring : ring - std::min(ring, chooser.cost(kVectors));
}

// Valgrind would report a word that is a struct's padding.
bool ChangeDetector::seems_unchanged(Range message) {
  constexpr size_t kWords = 4;
  if (under_valgrind()) return false;
  const uint64_t place = scramble(message.begin);
  uint64_t fingerprint = place;
  for (size_t i = 0; i < kWords; ++i) {
    uint64_t word = 0;
    const size_t offset = message.size() / (2 * kWords) * (2 * i + 1);
    std::memcpy(&word, pointer_to(message.begin + offset), sizeof word);
    fingerprint = scramble(fingerprint + word);
  }
  return std::exchange(fingerprints_[place % fingerprints_.size()], fingerprint) == fingerprint;
}

bool ReadPolicy::prefers_pipeline(size_t size, bool unchanged, Cost break_even) {
  unchanged_ = unchanged;
  latest_ = &choosers_[unchanged][order_of(size, kLeastLongMessage, choosers_[0].size())];
  latest_->note(true, break_even);
  return latest_->pick();
}

void ReadPolicy::note_read(size_t size, Clock::duration time, bool shared) {
  const uint64_t factor = shared && !unchanged_ ? kWithWrite : kSame;
  if (latest_) latest_->note(false, cost_of(size, time) * factor / kSame);
}

HeapPolicy::Choice HeapPolicy::choose(size_t size, bool unchanged, ReadCosts& reads) {
  constexpr size_t kBytesPerChoice = 256 * kKiB;
  auto& [chooser, unsampled, write] = orders_[case_of(size, unchanged)];
  if ((unsampled += size) < kBytesPerChoice) return {chooser.best(), false, write != 0};
  if (const Cost read = reads[case_of(size, unchanged)].exchange(0, std::memory_order_relaxed)) {
    chooser.note(false, read);
  }
  return {chooser.pick(2 * std::exchange(unsampled, 0) / size), true, write != 0};
}

// Its cost hardly depends on where the cores are, so a slow one is mostly noise.
void HeapPolicy::note_write(size_t size, bool unchanged, Clock::duration time) {
  Order& order = orders_[case_of(size, unchanged)];
  const uint64_t most = order.write == 0 ? UINT32_MAX : order.write + order.write / 16 + 1;
  order.write = std::clamp<uint64_t>(cost_of(size, time), 1, most);
  order.chooser.note(true, order.write * (unchanged ? kUnchangedHandicap : kWriteHandicap) / kSame);
}

void HeapPolicy::report_read(ReadCosts& reads, size_t size, bool unchanged, size_t part,
                             Clock::duration time) {
  reads[case_of(size, unchanged)].store(cost_of(part, time), std::memory_order_relaxed);
}

}  // namespace pinion::transport::shm
