// A one-way queue of packets between two processes, in memory that starts as zeros.
//
// Each packet has a cell of one cache line, which the reader polls in place: a small message costs
// a single line's trip between the cores. A payload that does not fit its cell goes into a second
// ring, at a position that both ends compute alike, so old payload is never taken for a header.
#pragma once

#include <sys/mman.h>

#include <array>
#include <atomic>
#include <cstring>
#include <span>
#include <utility>

#include "base/newer_linux.h"
#include "base/range.h"
#include "base/system.h"
#include "transport/lane.h"

namespace pinion::transport::shm {

// Where the payload is that does not fit its cell. Wherever that is, it counts against the ring's
// room, which keeps a reader from falling far behind.
struct Place {
  enum Kind : uint32_t { kRing, kBoard, kShuttle };

  Kind kind = kRing;
  uint32_t slot = 0;
};

struct alignas(kCacheLine) Cell {
  Place place() const {
    Place given;
    if (size > payload.size()) std::memcpy(&given, payload.data(), sizeof given);
    return given;
  }

  std::atomic<uint32_t> sequence;  // The packet's number, from 1. Stored last.
  uint32_t size;
  Header header;
  std::array<std::byte, 32> payload;
};
static_assert(sizeof(Cell) == kCacheLine);

// A send that its rank is waiting for.
struct alignas(uint64_t) Attended {
  uint32_t send_id;
  uint32_t break_even : 31;  // From the writer's StorePolicy.
  uint32_t unchanged : 1;    // From its ChangeDetector.
};

// What the reader has found out about the writer's shared heap.
struct HeapReport {
  std::atomic<bool> refused;  // It cannot map it.
  // The cost of its latest timed copy from there, for each case of a HeapPolicy; 0 once that is
  // taken.
  std::array<std::atomic<uint32_t>, 6> read_costs;
};

// Two lines each, because processors fetch lines in pairs.
struct RingControl {
  alignas(2 * kCacheLine) std::atomic<uint32_t> cells_read;
  std::atomic<uint32_t> bytes_read;
  alignas(2 * kCacheLine) std::atomic<uint64_t> ticket;  // The reader's open offer, or 0.
  alignas(2 * kCacheLine) std::array<std::atomic<Attended>, 64> attended;  // The writer's, by id.
  alignas(2 * kCacheLine) std::atomic<bool> backlog;  // The writer has packets that did not fit.
  alignas(2 * kCacheLine) HeapReport heap_report;
};

// Processors prefetch up to such a boundary. A long payload starts on one, or its reader would
// fetch lines of the next payload while they are being written.
constexpr uint32_t kPrefetchSpan = 4 * kKiB;

// Both are powers of two.
struct RingShape {
  // In a ring of this size, a line has left the reader's own cache before it is written again.
  // Writing it then takes a third of the time.
  static constexpr uint32_t kMostBytes = kMiB;

  uint32_t cells;
  uint32_t bytes;

  constexpr size_t shuttle_bytes() const { return round_down(bytes / 8, kPrefetchSpan); }
  size_t footprint() const {
    return round_up(sizeof(RingControl) + cells * sizeof(Cell), kPrefetchSpan) + shuttle_bytes() +
           bytes;
  }
};

// What the two ends have in common. Counts wrap around together.
class RingEnd {
 public:
  RingEnd(std::byte* memory, RingShape shape)
      : shape_(shape),
        control_(reinterpret_cast<RingControl*>(memory)),
        cells_(reinterpret_cast<Cell*>(control_ + 1)),
        bytes_(memory + shape.footprint() - shape.bytes) {}

  std::atomic<uint64_t>& ticket() const { return control_->ticket; }
  HeapReport& heap_report() const { return control_->heap_report; }
  std::atomic<Attended>& attended(uint64_t send_id) const {
    return control_->attended[send_id % control_->attended.size()];
  }

  // Room for shuttles.h.
  std::span<std::byte> shuttles() const { return {bytes_ - shape_.shuttle_bytes(), bytes_}; }

  uint32_t packets() const { return cell_count_; }
  bool has_backlog() const { return control_->backlog.load(std::memory_order_relaxed); }

  // Populates all of the ring's pages at once. That is faster than page faults, which would also
  // distort the timing of copies.
  void fill() {
    if (std::exchange(filled_, true)) return;
    const uintptr_t begin = round_down(address_of(control_), page_size());
    madvise(pointer_to(begin), address_of(bytes_) + shape_.bytes - begin, MADV_POPULATE_WRITE);
  }

 protected:
  static bool fits_cell(size_t size) { return size <= sizeof(Cell::payload); }

  // In a burst, the line of a cell this far on is fetched while the ones before it are used.
  static constexpr uint32_t kCellsAhead = 8;

  Cell& next_cell(uint32_t ahead = 0) const {
    return cells_[(cell_count_ + ahead) & (shape_.cells - 1)];
  }

  // Where the next large payload starts. One that would straddle the end starts at the beginning.
  uint32_t start_of(size_t size) const {
    const uint32_t start =
        size < kPrefetchSpan ? byte_count_ : round_up(byte_count_, kPrefetchSpan);
    const uint32_t left = shape_.bytes - (start & (shape_.bytes - 1));
    return size <= left ? start : start + left;
  }
  uint32_t end_of(size_t size) const { return start_of(size) + round_up(size, kCacheLine); }

  std::byte* next_payload(size_t size) const {
    return fits_cell(size) ? next_cell().payload.data()
                           : bytes_ + (start_of(size) & (shape_.bytes - 1));
  }

  void step(size_t size) {
    ++cell_count_;
    if (!fits_cell(size)) byte_count_ = end_of(size);
  }

  RingShape shape_;
  RingControl* control_;
  Cell* cells_;
  std::byte* bytes_;
  uint32_t cell_count_ = 0;
  uint32_t byte_count_ = 0;
  bool filled_ = false;
};

class RingWriter : public RingEnd {
 public:
  using RingEnd::RingEnd;

  // Null while the ring is full. `size` is at most half of the shape's bytes.
  std::byte* reserve(size_t size) {
    // The reader's counts cost a cache miss, so they are loaded only when the ring looks full.
    if (!has_room(size)) [[unlikely]] {
      cells_read_ = control_->cells_read.load(std::memory_order_acquire);
      bytes_read_ = control_->bytes_read.load(std::memory_order_acquire);
      if (!has_room(size)) return nullptr;
    }
    return next_payload(size);
  }

  void commit(const Header& header, size_t size, Place place = {}) {
    Cell& cell = next_cell();
    if (!fits_cell(size)) std::memcpy(cell.payload.data(), &place, sizeof place);
    cell.size = size;
    cell.header = header;
    cell.sequence.store(cell_count_ + 1, std::memory_order_release);
    step(size);
    if (cell_count_ % kCellsAhead == 0) take_cells_ahead();
  }

  void set_backlog(bool waiting) { control_->backlog.store(waiting, std::memory_order_relaxed); }

  // `packet` is what `packets` returned after it was committed.
  bool has_been_read(uint32_t packet) const {
    return cell_count_ - packet >=
           cell_count_ - control_->cells_read.load(std::memory_order_acquire);
  }

 private:
  // Writes to the next few cells, to take their lines from the reader's cache together, so that the
  // misses overlap. A prefetch for writing had no such effect on an AMD processor.
  void take_cells_ahead() {
    if (cell_count_ + 2 * kCellsAhead - cells_read_ > shape_.cells) return;
    for (uint32_t i = 0; i < kCellsAhead; ++i) next_cell(kCellsAhead + i).size = 0;
  }

  bool has_room(size_t size) const {
    return cell_count_ - cells_read_ < shape_.cells &&
           (fits_cell(size) || end_of(size) - bytes_read_ <= shape_.bytes);
  }

  uint32_t cells_read_ = 0;
  uint32_t bytes_read_ = 0;
};

class RingReader : public RingEnd {
 public:
  using RingEnd::RingEnd;

  // The next packet's cell, or null.
  const Cell* peek() const {
    const Cell& cell = next_cell();
    return cell.sequence.load(std::memory_order_acquire) == cell_count_ + 1 ? &cell : nullptr;
  }

  void prefetch() const { __builtin_prefetch(&next_cell(kCellsAhead)); }

  Bytes payload(const Cell& cell) const { return {next_payload(cell.size), cell.size}; }

  void consume(const Cell& cell) {
    step(cell.size);
    control_->bytes_read.store(byte_count_, std::memory_order_release);
    control_->cells_read.store(cell_count_, std::memory_order_release);
  }
};

}  // namespace pinion::transport::shm
