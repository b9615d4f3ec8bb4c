// A one-way queue of packets between two processes, in memory that starts as zeros.
//
// Each packet has a cell of one cache line, which the reader polls in place: a small message costs
// a single line's trip between the cores. A payload that does not fit its cell goes into a second
// ring, at a position that both ends compute alike, so old payload is never taken for a header.
#pragma once

#include <array>
#include <atomic>

#include "base/range.h"
#include "transport/lane.h"

namespace pinion::transport::shm {

struct alignas(kCacheLine) Cell {
  std::atomic<uint32_t> sequence;  // The packet's number, from 1. Stored last.
  uint32_t size;
  Header header;
  std::array<std::byte, 32> payload;
};
static_assert(sizeof(Cell) == kCacheLine);

// Two lines each, because processors fetch lines in pairs.
struct RingControl {
  alignas(2 * kCacheLine) std::atomic<uint32_t> cells_read;
  std::atomic<uint32_t> bytes_read;
  alignas(2 * kCacheLine) std::atomic<uint64_t> ticket;  // The reader's open offer, or 0.
};

// Both are powers of two.
struct RingShape {
  uint32_t cells;
  uint32_t bytes;

  size_t footprint() const { return sizeof(RingControl) + cells * sizeof(Cell) + bytes; }
};

// What the two ends have in common. Counts wrap around together.
class RingEnd {
 public:
  RingEnd(std::byte* memory, RingShape shape)
      : shape_(shape),
        control_(reinterpret_cast<RingControl*>(memory)),
        cells_(reinterpret_cast<Cell*>(control_ + 1)),
        bytes_(reinterpret_cast<std::byte*>(cells_ + shape.cells)) {}

  std::atomic<uint64_t>& ticket() const { return control_->ticket; }

 protected:
  static bool fits_cell(size_t size) { return size <= sizeof(Cell::payload); }

  Cell& next_cell() const { return cells_[cell_count_ & (shape_.cells - 1)]; }

  // Where the next large payload starts. One that would straddle the end starts at the beginning.
  uint32_t start_of(size_t size) const {
    const uint32_t left = shape_.bytes - (byte_count_ & (shape_.bytes - 1));
    return size <= left ? byte_count_ : byte_count_ + left;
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
};

class RingWriter : public RingEnd {
 public:
  using RingEnd::RingEnd;

  // Null while the ring is full. `size` is at most half of the shape's bytes.
  std::byte* reserve(size_t size) {
    if (!has_room(size)) [[unlikely]] {  // Only now is the reader's line worth a miss.
      cells_read_ = control_->cells_read.load(std::memory_order_acquire);
      bytes_read_ = control_->bytes_read.load(std::memory_order_acquire);
      if (!has_room(size)) return nullptr;
    }
    return next_payload(size);
  }

  void commit(const Header& header, size_t size) {
    Cell& cell = next_cell();
    cell.size = size;
    cell.header = header;
    cell.sequence.store(cell_count_ + 1, std::memory_order_release);
    step(size);
  }

 private:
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

  Bytes payload(const Cell& cell) const { return {next_payload(cell.size), cell.size}; }

  void consume(const Cell& cell) {
    step(cell.size);
    control_->bytes_read.store(byte_count_, std::memory_order_release);
    control_->cells_read.store(cell_count_, std::memory_order_release);
  }
};

}  // namespace pinion::transport::shm
